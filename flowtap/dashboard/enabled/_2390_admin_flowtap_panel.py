"""Adds Admin > Network > FlowTap Monitors. It needs the project's panel too."""

PANEL = "flowtap_monitors"
PANEL_DASHBOARD = "admin"
PANEL_GROUP = "network"
ADD_PANEL = "flowtap.dashboard.panel.Monitors"
