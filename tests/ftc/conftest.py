"""Projects in the lab whose ports and networks go when a test ends."""

import json
import sys
import uuid
from pathlib import Path

import pytest

from flowtap.client.api import Client
from ftc import policy
from ftc.cloud import enforce
from ftc.cloud.apply import apply
from ftc.scope import Scope


class Tenant:
    def __init__(self, lab, user):
        self.lab, self.user = lab, user
        self.connection = lab.connect(user)
        self.project_id = self.connection.current_project_id
        self.client = Client(self.connection)
        self.made = []

    def make(self, kind, **attributes):
        path = "/" + (kind + "s").replace("_", "-").replace("ys", "ies")
        reply = self.connection.network.post(path, json={kind: attributes})
        assert reply.status_code == 201, reply.text
        self.made.append(f"{path}/{reply.json()[kind]['id']}")
        return reply.json()[kind]["id"]

    def network(self, cidr="10.44.0.0/24", **attributes):
        network = self.make("network", **attributes)
        self.make(
            "subnet",
            network_id=network,
            cidr=cidr,
            ip_version=4,
            enable_dhcp=False,
            dns_nameservers=["10.44.0.53"],
            host_routes=[{"destination": "10.45.0.0/24", "nexthop": cidr[:-4] + "9"}],
        )
        return network

    def port(self, network, *tags, **attributes):
        port = self.make("port", network_id=network, **attributes)
        if tags:
            self.tag(port, *tags)
        return port

    def tag(self, port, *tags):
        reply = self.connection.network.put(f"/ports/{port}/tags", json={"tags": tags})
        assert reply.status_code == 200, reply.text

    def contracts(self, owner):
        return list(self.client.flowtaps(owner=owner))

    def ftc(self, *argv, status=0):
        command = [str(Path(sys.executable).with_name("ftc")), *map(str, argv)]
        done = self.lab.run(command, user=self.user, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "json" in argv else done.stdout + done.stderr

    def enforce(self, text, name, scope=None, client=None, **waiting):
        """As a service would."""
        scope = scope or Scope(self.project_id)
        program = policy.from_text(text, admin=scope.admin)
        prepared = enforce.prepare(self.connection, program, scope, name)
        return apply(client or self.client, prepared.plan, **waiting)

    def clear(self):
        while self.made:
            reply = self.connection.network.delete(self.made.pop())
            assert reply.status_code in (204, 404), reply.text


@pytest.fixture(scope="package")
def _tenants(lab):
    return {user: Tenant(lab, user) for user in ("demo", "alt-demo", "admin")}


@pytest.fixture
def tenants(_tenants):
    yield _tenants
    for tenant in _tenants.values():
        ports = [path for path in tenant.made if path.startswith("/ports/")]
        tenant.made = [path for path in tenant.made if path not in ports]
        for path in ports:
            tenant.connection.network.delete(path)
    for tenant in _tenants.values():
        tenant.clear()


@pytest.fixture
def demo(tenants):
    return tenants["demo"]


@pytest.fixture
def other(tenants):
    return tenants["alt-demo"]


@pytest.fixture
def admin(tenants):
    return tenants["admin"]


@pytest.fixture
def name():
    return f"policy-{uuid.uuid4().hex[:8]}"
