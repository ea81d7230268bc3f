"""openstacksdk resources and the ``openstack flowtap`` commands."""
