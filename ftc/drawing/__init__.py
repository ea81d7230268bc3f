"""Draw boxes and arrows as SVG, for ``ftc suggest`` and for the dashboard."""
