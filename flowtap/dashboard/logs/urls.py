"""The address of a monitor's logs."""

from django.urls import path

from flowtap.dashboard.logs import views

app_name = "logs"
urlpatterns = [path("", views.Index.as_view(), name="index")]
