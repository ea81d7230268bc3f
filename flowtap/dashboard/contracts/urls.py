"""The addresses of a contract's pages. Their table is the panel's first page."""

from django.urls import path

from flowtap.dashboard.contracts import capture, quarantine, views

app_name = "contracts"
urlpatterns = [
    path("create/", views.Create.as_view(), name="create"),
    path("quarantine/", quarantine.Dialog.as_view(), name="quarantine"),
    path("capture/", capture.Dialog.as_view(), name="capture"),
    path("live/", views.Live.as_view(), name="live"),
    path("<slug:id>/", views.Detail.as_view(), name="detail"),
    path("<slug:id>/edit/", views.Edit.as_view(), name="edit"),
]
