"""The Django application that holds the panels' templates and static files."""

from django.apps import AppConfig


class FlowTapConfig(AppConfig):
    name = "flowtap.dashboard"
    # The default, "dashboard", could be another plugin's too.
    label = "flowtap"
