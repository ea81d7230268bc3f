"""The addresses of the edge's pages."""

from django.urls import path

from flowtap.dashboard.edge import views

app_name = "edge"
urlpatterns = [
    path("", views.Index.as_view(), name="index"),
    path("<str:id>/", views.Detail.as_view(), name="detail"),
]
