"""The addresses of Admin > Network > FlowTap Monitors."""

from flowtap.dashboard.monitors import urls as monitors

urlpatterns = monitors.patterns()
