"""The addresses of the policies' pages."""

from django.urls import path

from flowtap.dashboard.policies import editor, history, upload, views

app_name = "policies"
urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("live/", views.Live.as_view(), name="live"),
    path("create/", editor.Create.as_view(), name="create"),
    path("upload/", upload.Upload.as_view(), name="upload"),
    path("<slug:id>/", views.Detail.as_view(), name="detail"),
    path("<slug:id>/edit/", editor.Edit.as_view(), name="edit"),
    path("<slug:id>/history/", history.History.as_view(), name="history"),
    path(
        "<slug:id>/history/<int:version>/roll-back/",
        history.Dialog.as_view(),
        name="roll_back",
    ),
]
