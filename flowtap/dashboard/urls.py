"""The addresses of Project > Network > FlowTap."""

from django.urls import include, path
from django.views import generic

_page = generic.TemplateView.as_view(template_name="flowtap/base.html")

urlpatterns = [
    path("", _page, name="index"),
    path("graph/", include("flowtap.dashboard.graph.urls")),
]
