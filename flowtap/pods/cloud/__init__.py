"""``flowtap-pods cloud``, which joins a cluster to its OpenStack project."""
