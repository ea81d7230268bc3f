"""The manual's credential lets a daemon work, and does nothing else."""

import contextlib
import json

from flowtap.client.api import Client
from flowtap.lab import layout, monitor
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds


def test_installing(lab, steps):
    keystone = lab.connect("admin").identity
    *admins, users = (
        step.command + "".join(step.output)
        for step in steps("how-to/run-a-monitor.rst", "Installing")
        if step.command.startswith("openstack")
    )
    with contextlib.closing(Tenant(lab, "admin")) as admin:
        undo, client = admin.undo, Client(admin.connection)
        user = keystone.create_user(name="ids", password=layout.PASSWORD)
        undo.callback(keystone.delete_user, user)
        admin.network(ipv6=False, name="monitoring")
        for command in admins:
            lab.run(["bash", "-c", command], user="admin", check=True)
        project = keystone.find_project("monitors")
        undo.callback(keystone.delete_project, project)
        (port,) = admin.api.ports(project_id=project.id)
        undo.callback(admin.api.delete_port, port)
        (made,) = client.monitors(project_id=project.id)
        undo.callback(client.delete_monitor, made)
        vm = lab.create_vm("ids-1", port.id, node=1)
        undo.callback(vm.delete)

        as_ids = {"OS_USERNAME": "ids", "OS_PROJECT_NAME": "monitors"}
        argv = ["bash", "-c", f"{users} -f json"]
        credential = json.loads(lab.run(argv, user="admin", env=as_ids).stdout)
        login = {
            "auth_type": "v3applicationcredential",
            "auth_url": layout.KEYSTONE_URL,
            "application_credential_id": credential["ID"],
            "application_credential_secret": credential["Secret"],
        }
        daemon = monitor.start(lab, vm, "ids", "suricata", login=login)
        undo.callback(daemon.remove)
        assert made.shared
        assert holds(lambda: client.get_member(made, daemon.member_id).load)

        others = {f"OS_{name.upper()}": value for name, value in login.items()}
        variables = [f"{name}={value}" for name, value in others.items()]
        listing = [layout.SCRIPTS / "openstack", "port", "list"]
        assert "401" in lab.run(["env", "-i", *variables, *listing], check=False).stderr
