"""flowtap-lab, as people type it."""

import os
import uuid

import pytest

from tests.lab.cloud import cli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("place", ["run", "node", "vm"])
def test_streams_and_status_pass_through(lab, pair, tmp_path, place):
    words = {
        "run": ["run"],
        "node": ["node", "exec", "2"],
        "vm": ["vm", "exec", pair[0].name],
    }[place]
    script = 'cat; pwd; echo "$@" >&2; exit 7'
    argv = ["sh", "-c", script, "sh", "--", "$a b"]
    done = cli(lab.name, *words, "--", *argv, input="in\n", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (7, "-- $a b\n")
    assert done.stdout == f"in\n{tmp_path}\n"


def test_vm_on_a_port_made_with_the_openstack_client(lab, network, pair):
    name = uuid.uuid4().hex[:8]
    create = ["openstack", "port", "create", "--network", network.id, name]
    assert cli(lab.name, "run", "--", *create).returncode == 0
    try:
        made = cli(lab.name, "vm", "create", name, "--port", name, "--node", "3")
        assert made.returncode == 0, made.stderr
        ping = ["ping", "-c1", "-w60", pair[0].ips[0]]
        assert cli(lab.name, "vm", "exec", name, "--", *ping).returncode == 0
        ports = cli(lab.name, "node", "exec", "3", "--", "ovs-ofctl", "show", "br-int")
        assert lab.vm(name).port_id[:11] in ports.stdout
        status = cli(lab.name, "status")
        assert (status.returncode, name in status.stdout) == (0, True)
        assert cli(lab.name, "vm", "delete", name).returncode == 0
    finally:
        api = lab.connect().network
        api.delete_port(api.find_port(name))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("up", "is up; run 'flowtap-lab down' first"),
        ("up --with dchp", "unknown feature 'dchp'; choose from dhcp"),
        ("up --firewall noop,noop", "2 firewalls for 3 nodes"),
        ("up --nodes 0", "1 to 50 nodes"),
        ("up --no-tunnels 4", "there is no node 4"),
        ("up --set debug", "is not SECTION.KEY=VALUE"),
        ("run --", "give a command"),
        ("node exec 9 -- true", "there is no node 9"),
        ("vm exec ghost -- true", "has no VM 'ghost'"),
        ("vm create ../x --port p", "cannot name a VM"),
        ("vm create x --port ghost", "no port has the id or name 'ghost'"),
        ("service stop agent", "agent needs a node, one of: 1, 2, 3"),
        ("service stop mariadb --node 1", "name no node"),
        ("service stop nova", "unknown service 'nova'"),
    ],
)
def test_mistakes_are_named_and_harm_nothing(lab, words, message):
    done = cli(lab.name, *words.split())
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert lab.is_up()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_lab_that_is_down():
    name = f"test-{uuid.uuid4().hex[:8]}"
    assert cli(name, "status").returncode == 1
    assert cli(name, "down").returncode == 0
    assert "is not up" in cli(name, "run", "--", "true").stderr
    assert "cannot name a lab" in cli("a/b", "status").stderr


def test_a_reader_that_leaves_early_causes_no_traceback(lab):
    done = cli(lab.name, "run", "--", "sh", "-c", "flowtap-lab status | true")
    assert (done.returncode, done.stderr) == (0, "")
