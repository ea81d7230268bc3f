"""Sinks, to which the alerts of a project are sent."""
