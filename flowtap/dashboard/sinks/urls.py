"""The addresses of the sinks' pages."""

from django.urls import path

from flowtap.dashboard.sinks import views

app_name = "sinks"
urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("create/", views.Create.as_view(), name="create"),
    path("live/", views.Live.as_view(), name="live"),
    path("<slug:id>/", views.Detail.as_view(), name="detail"),
    path("<slug:id>/edit/", views.Edit.as_view(), name="edit"),
]
