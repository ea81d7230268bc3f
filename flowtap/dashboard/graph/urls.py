"""The address of the service graph."""

from django.urls import path

from flowtap.dashboard.graph import views

app_name = "graph"
urlpatterns = [path("", views.IndexView.as_view(), name="index")]
