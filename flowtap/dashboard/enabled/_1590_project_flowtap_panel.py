"""Adds Project > Network > FlowTap."""

PANEL = "flowtap"
PANEL_DASHBOARD = "project"
PANEL_GROUP = "network"
ADD_PANEL = "flowtap.dashboard.panel.FlowTap"
ADD_INSTALLED_APPS = ["flowtap.dashboard"]
