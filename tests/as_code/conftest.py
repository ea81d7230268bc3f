"""A one-node lab, and a project whose contracts, monitors and policies are judged."""

import contextlib
import types

import pytest

from flowtap.client.api import Client
from flowtap.lab.options import Options
from tests.harness.subnets import plain_network
from tests.manual.conftest import ROOT, steps  # noqa: F401


@pytest.fixture(scope="module")
def _cloud(make_lab, request):
    from flowtap.lab.lab import Lab

    lab, features = Lab(), frozenset(request.module.FEATURES)
    if not (lab.is_up() and features <= lab.options.features):
        lab = make_lab(Options(nodes=1, features=features))
    client = Client(lab.connect("demo"))
    api = client.connection.network
    with contextlib.ExitStack() as undo:
        network = plain_network(api, undo)
        ports = {}
        for name in ("web", "sensor", "db", "spare"):
            ports[name] = api.create_port(network_id=network.id, name=name).id
            undo.callback(api.delete_port, ports[name])
        api.set_tags(api.get_port(ports["web"]), ["watched"])
        # The other two stay unbound.
        for vm in lab.create_vms((name, ports[name]) for name in ("web", "sensor")):
            undo.callback(vm.delete)
        yield types.SimpleNamespace(lab=lab, client=client, network=network, **ports)


@pytest.fixture
def cloud(_cloud):
    yield _cloud
    client = _cloud.client
    for policy in list(client.policies()):
        client.delete_policy(policy)
    for contract in list(client.flowtaps()):
        client.delete_flowtap(contract)
    for monitor in list(client.monitors()):
        client.delete_monitor(monitor)
    for book in list(client.address_books()):
        client.delete_address_book(book)


@pytest.fixture
def stored(cloud):
    """Returns what any write would change."""

    def read():
        client = cloud.client
        monitors = list(client.monitors())
        standard = (*client.flowtaps(), *monitors, *client.policies())
        return {each.id: each.revision_number for each in standard} | {
            member.id: (member.name, member.weight, member.admin_state_up)
            for monitor in monitors
            for member in client.members(monitor)
        }

    return read


@pytest.fixture
def how_to(cloud, steps):  # noqa: F811
    """Runs a section's commands beside the samples, and yields each with its output."""

    def run(section, env=None):
        for step in steps("how-to/manage-as-code.rst", section):
            argv, samples = ["bash", "-c", step.command], ROOT / "docs/how-to/as-code"
            done = cloud.lab.run(argv, "demo", cwd=samples, env=env, input="")
            assert not done.returncode, f"$ {step.command}\n{done.stdout}{done.stderr}"
            yield step.command, done.stdout

    return run


@pytest.fixture
def has_the_samples(cloud):
    def check():
        (monitor,) = cloud.client.monitors()
        (member,) = cloud.client.members(monitor)
        (policy,) = cloud.client.policies()
        assert (monitor.name, member.port_id) == ("ids", cloud.sensor)
        assert policy.text == (ROOT / "docs/how-to/as-code/dns.dl").read_text()
        assert {
            (each.src_port_id, each.monitor_id, each.status, each.owner)
            for each in cloud.client.flowtaps()
        } == {(cloud.web, monitor.id, "ACTIVE", owner) for owner in ("", policy.id)}

    return check
