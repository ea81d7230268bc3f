"""The manual's credentials let a daemon work, and do nothing else."""

import configparser
import contextlib
import os
import subprocess

import pytest
from openstack import exceptions

from flowtap.client.api import Client
from flowtap.client.calls.credentials import DAEMON_CALLS
from flowtap.lab import layout, monitor
from tests.harness import frames
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds
from tests.monitor.traffic import NOTHING_ALLOWED

PAGE = "how-to/run-a-monitor.rst"
FILE = "flowtap-monitor.conf"


def follow(lab, commands, directory, user, **variables):
    """Returns the configuration that the commands have made, if any."""
    for command in commands:
        script = f"cd {directory} && {command}"
        done = lab.run(["bash", "-c", script], user=user, env=variables)
        assert done.returncode == 0, done.stderr
    parser = configparser.ConfigParser()
    parser.read(directory / FILE)
    return parser


def start(lab, undo, port, conf, engine):
    """A lab's VM has another name for its interface."""
    vm = lab.create_vm(port.name, port.id, node=1)
    undo.callback(vm.delete)
    member = dict(conf["member"])
    assert member.pop("interface") == "ens4"
    login = dict(conf["service_auth"])
    daemon = monitor.start(
        lab, vm, member.pop("monitor"), engine, login=login, **member
    )
    undo.callback(daemon.remove)
    return daemon


def caller(lab, login):
    """Returns a function that makes a request with that login, and gives its status."""
    http = lab.connect("demo").session.session
    credential = {
        "id": login["application_credential_id"],
        "secret": login["application_credential_secret"],
    }
    identity = {
        "methods": ["application_credential"],
        "application_credential": credential,
    }
    url = f"{layout.KEYSTONE_URL}/auth/tokens"
    answer = http.post(url, json={"auth": {"identity": identity}})
    headers = {"X-Auth-Token": answer.headers["X-Subject-Token"]}

    def call(method, url, body=None):
        return http.request(method, url, json=body, headers=headers).status_code

    call.roles = {role["name"] for role in answer.json()["token"]["roles"]}
    call.token = headers["X-Auth-Token"]
    return call


def credentials_of(tenant):
    connection = tenant.connection
    return list(connection.identity.application_credentials(connection.current_user_id))


def forget_credentials(tenant):
    for each in credentials_of(tenant):
        if each.name.startswith("flowtap-monitor-"):
            tenant.connection.identity.delete_application_credential(each.user_id, each)


def test_a_monitor_of_your_own(lab, steps, tmp_path):
    commands = [step.command for step in steps(PAGE, "A monitor of your own")]
    with contextlib.closing(Tenant(lab)) as demo:
        undo, client = demo.undo, demo.client
        network = demo.network(ipv6=False, name="monitoring")
        undo.callback(forget_credentials, demo)
        conf = follow(lab, commands, tmp_path, "demo")
        own, other = client.find_monitor("own"), client.create_monitor()
        port = demo.api.find_port("own-1")
        undo.callback(demo.api.delete_port, port)
        for made in (own, other):
            undo.callback(client.delete_monitor, made)
        daemon = start(lab, undo, port, conf, "none")

        source, peer = demo.vms(source=(network, 1), peer=(network, 1))
        redirect = {"action": "redirect", "rules": NOTHING_ALLOWED}
        contract = client.create_flowtap(
            src_port_id=source.port_id, monitor_id=own.id, **redirect
        )
        undo.callback(client.delete_flowtap, contract)
        demo.wait(contract)

        def has_reported():
            source.send(frames.udp(source, peer))
            mine = {"port_id": source.port_id}
            alerts = client.alerts(rule="connection", **mine)
            return list(alerts) and list(client.links(**mine))

        assert holds(has_reported, pause=0.5)
        assert "requires authentication" not in daemon.output.read_text()
        assert_only_the_daemons_calls(lab, demo, conf, own, other, daemon.member_id)


def assert_only_the_daemons_calls(lab, demo, conf, own, other, member_id):
    call = caller(lab, conf["service_auth"])
    neutron, keystone = f"{layout.NEUTRON_URL}/v2.0", layout.KEYSTONE_URL
    allowed = {
        (method, path.format(monitor=own.id).replace("*", member_id))
        for method, path in DAEMON_CALLS
    }
    paths = {path for _, path in allowed}
    paths |= {path.replace(own.id, other.id) for path in paths}
    paths |= {f"/flowtap-monitors/{own.id}/members/{member_id}"}
    paths |= {"/flowtaps", "/flowtap-monitors", "/flowtap-policies", "/flowtap-links"}
    paths |= {"/ports", "/networks", "/security-groups"}
    passed = {
        (method, path)
        for path in paths
        for method in ("GET", "POST", "PUT", "DELETE")
        if call(method, neutron + path, {}) != 401
    }
    assert passed == allowed

    user = f"{keystone}/users/{demo.connection.current_user_id}"
    by_token = {"methods": ["token"], "token": {"id": call.token}}
    for request in (
        ("GET", f"{keystone}/auth/projects"),
        ("POST", f"{user}/application_credentials", {"application_credential": {}}),
        ("POST", f"{user}/credentials/OS-EC2", {"tenant_id": demo.project_id}),
        ("POST", f"{keystone}/auth/tokens", {"auth": {"identity": by_token}}),
    ):
        assert call(*request) in (401, 403), request


def test_only_the_monitors_own_members_get_a_credential(lab):
    with contextlib.closing(Tenant(lab)) as demo:
        made = demo.client.create_monitor()
        demo.undo.callback(demo.client.delete_monitor, made)
        for user in ("demo-reader", "admin"):
            with pytest.raises(exceptions.ForbiddenException, match=r"role .* member"):
                Client(lab.connect(user)).create_monitor_credential(made)


@pytest.mark.slow
def test_no_credential_stays_if_neutron_cannot_check_it(lab):
    path, api = lab.files.config("neutron"), lab.service("neutron-api")
    text = path.read_text()
    with contextlib.closing(Tenant(lab)) as demo:
        made = demo.client.create_monitor()
        demo.undo.callback(demo.client.delete_monitor, made)
        demo.undo.callback(api.restart)
        demo.undo.callback(path.write_text, text)
        path.write_text(text.replace("service_type = network\n", ""))
        api.restart()
        before = len(credentials_of(demo))
        with pytest.raises(exceptions.SDKException, match="service_type = network"):
            demo.client.create_monitor_credential(made)
        assert len(credentials_of(demo)) == before


@pytest.mark.slow
def test_the_lab_starts_a_tenants_monitor(lab):
    with contextlib.closing(Tenant(lab, "alt-demo")) as tenant:
        (guest,) = tenant.vms(ids=(tenant.network(ipv6=False), 1))
        made = tenant.client.create_monitor(name="mine", mode="inline")
        tenant.undo.callback(tenant.client.delete_monitor, made)
        tenant.undo.callback(forget_credentials, tenant)
        argv = ["flowtap-lab", "monitor", "start", guest.vm.name, "--monitor", "mine"]

        def run_as(user):
            words = [*argv, "--engine", "none", "--as", user]
            variables = {**os.environ, "FLOWTAP_LAB": lab.name}
            return subprocess.run(words, env=variables, capture_output=True, text=True)

        assert "demo cannot run mine: No monitor has" in run_as("demo").stderr
        done = run_as("alt-demo")
        assert done.returncode == 0, done.stderr
        (member,) = tenant.client.members(made)
        tenant.client.wait_for_member(made, member)


@pytest.mark.slow
def test_a_shared_monitor(lab, steps, tmp_path):
    keystone = lab.connect("admin").identity
    *admins, users = (step.command for step in steps(PAGE, "A shared monitor"))
    with contextlib.closing(Tenant(lab, "admin")) as admin:
        undo, client = admin.undo, admin.client
        user = keystone.create_user(name="ids", password=layout.PASSWORD)
        undo.callback(keystone.delete_user, user)
        admin.network(ipv6=False, name="monitoring")
        follow(lab, admins, tmp_path, "admin")
        project = keystone.find_project("monitors")
        undo.callback(keystone.delete_project, project)
        (port,) = admin.api.ports(project_id=project.id)
        undo.callback(admin.api.delete_port, port)
        (made,) = client.monitors(project_id=project.id)
        undo.callback(client.delete_monitor, made)

        as_ids = {"OS_USERNAME": "ids", "OS_PROJECT_NAME": "monitors"}
        conf = follow(lab, [users], tmp_path, "admin", **as_ids)
        daemon = start(lab, undo, port, conf, "suricata")
        assert made.shared
        assert holds(lambda: client.get_member(made, daemon.member_id).load)
        assert caller(lab, conf["service_auth"]).roles == {"flowtap_monitor"}
        daemon.reload()
