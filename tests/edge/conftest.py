import os
import types

import pytest

from flowtap.client.api import Client
from flowtap.lab.edge import plan
from flowtap.lab.edge.frontier import Frontier
from tests.harness.tenant import Tenant


@pytest.fixture(autouse=True)
def _root():
    if os.geteuid():
        pytest.skip("only root can load the edge's program")


@pytest.fixture(scope="module")
def border(lab):
    """The lab's edge, and a project with a router behind it."""
    frontier, is_ours = Frontier(lab), "edge" not in lab.options.features
    if is_ours:
        frontier.build()
    operator, tenant = Client(lab.connect("admin")), Tenant(lab)
    try:
        edge = operator.find_edge(plan.NETWORK)
        public = tenant.admin.get_network(edge.network_id)
        inside = tenant.network(ipv6=False)
        yield types.SimpleNamespace(
            lab=lab,
            frontier=frontier,
            operator=operator,
            edge=edge,
            tenant=tenant,
            public=public,
            inside=inside,
            router=tenant.router(inside, external=public),
        )
    finally:
        tenant.close()
        if is_ours:
            frontier.remove()
