"""The addresses of the alerts' pages."""

from django.urls import path

from flowtap.dashboard.alerts import views

app_name = "alerts"
urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("<slug:id>/", views.Detail.as_view(), name="detail"),
]
