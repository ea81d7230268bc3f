"""The ``openstack flowtap`` commands."""
