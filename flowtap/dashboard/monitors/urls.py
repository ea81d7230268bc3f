"""The addresses of the monitors' pages."""

from typing import Any

from django.urls import path

from flowtap.dashboard.monitors import credential, views


def patterns() -> list[Any]:
    """New ones for each panel, as Horizon writes a panel's checks into them."""
    members = "<slug:id>/members/"
    return [
        path("", views.Index.as_view(), name="index"),
        path("create/", views.Create.as_view(), name="create"),
        path("live/", views.Live.as_view(), name="live"),
        path("<slug:id>/", views.Detail.as_view(), name="detail"),
        path("<slug:id>/edit/", views.Edit.as_view(), name="edit"),
        path("<slug:id>/credential/", credential.Page.as_view(), name="credential"),
        path(members + "add/", views.AddMember.as_view(), name="add_member"),
        path(members + "live/", views.LiveMembers.as_view(), name="live_members"),
        path(
            members + "<slug:member_id>/edit/",
            views.EditMember.as_view(),
            name="edit_member",
        ),
    ]
