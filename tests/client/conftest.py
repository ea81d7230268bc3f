"""Ports of the demo project, and the ``openstack`` command."""

import contextlib
import json
import types
import uuid

import pytest

from flowtap.client.api import Client
from flowtap.lab.layout import SCRIPTS
from tests.harness.subnets import plain_network


@pytest.fixture(scope="module")
def client(lab):
    return Client(lab.connect("demo"))


@pytest.fixture
def ports(lab, client):
    """``web``, ``ids`` and ``waf``, unplugged. Deleting them deletes the contracts."""
    api, suffix = client.connection.network, uuid.uuid4().hex[:6]
    with contextlib.ExitStack() as undo:
        network = plain_network(api, undo)
        made = {}
        for role in ("web", "ids", "waf"):
            made[role] = api.create_port(network_id=network.id, name=f"{role}-{suffix}")
            undo.callback(api.delete_port, made[role])
        yield types.SimpleNamespace(**made, suffix=suffix, undo=undo)


@pytest.fixture
def openstack(lab):
    """Returns the JSON printed, or with ``fails`` or ``warns`` the error text."""

    def run(command, *words, user="demo", fails=False, warns=False):
        argv = [SCRIPTS / "openstack", *command.split(), *words]
        done = lab.run(argv, user=user)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        if fails or warns:
            return done.stderr
        return json.loads(done.stdout) if "-f json" in command else done.stdout

    return run


@pytest.fixture
def plug(lab, ports):
    """Gives these ports VMs, until the end of the test."""

    def create(*plugged):
        vms = lab.create_vms((port.name, port.id) for port in plugged)
        for vm in vms:
            ports.undo.callback(vm.delete)
        return vms

    return create
