"""The addresses of Project > Network > FlowTap."""

from django.urls import include, path

from flowtap.dashboard.contracts import views as contracts
from flowtap.dashboard.monitors import urls as monitors

urlpatterns = [
    path("", contracts.Index.as_view(), name="index"),
    path("contracts/", include("flowtap.dashboard.contracts.urls")),
    path("policies/", include("flowtap.dashboard.policies.urls")),
    path("alerts/", include("flowtap.dashboard.alerts.urls")),
    path("sinks/", include("flowtap.dashboard.sinks.urls")),
    path("edge/", include("flowtap.dashboard.edge.urls")),
    path("monitors/<slug:id>/logs/", include("flowtap.dashboard.logs.urls")),
    path("graph/", include("flowtap.dashboard.graph.urls")),
    path("monitors/", include((monitors.patterns(), "monitors"))),
]
