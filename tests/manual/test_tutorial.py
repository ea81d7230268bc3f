"""The tutorial's commands work, and print what it says."""

import re
import uuid

import pytest

from flowtap.lab import layout
from tests.harness.waiting import eventually

# What a reader would run again if the answer had yet to come.
LOOKS = re.compile(
    r"cat |grep |openstack flowtap (monitor member |alert )?(list|show) "
)


@pytest.fixture
def newcomer(lab):
    """The variables of a member of an empty project."""
    admin, name = lab.connect("admin"), f"tutorial-{uuid.uuid4().hex[:6]}"
    project = admin.identity.create_project(name=name)
    user = admin.identity.create_user(name=name, password=layout.PASSWORD)
    role = admin.identity.find_role("member")
    admin.identity.assign_project_role_to_user(project, user, role)
    yield {"OS_USERNAME": name, "OS_PROJECT_NAME": name}
    ports = {port.id for port in admin.network.ports(project_id=project.id)}
    for vm in lab.vms():
        if vm.port_id in ports:
            vm.delete()
    for port in ports:
        admin.network.delete_port(port)
    for network in admin.network.networks(project_id=project.id):
        admin.network.delete_network(network)
    admin.identity.delete_user(user)
    admin.identity.delete_project(project)


def shows(output, lines):
    """Each line is there, in order. Three dots stand for anything."""
    rest = iter(output.splitlines())
    patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines)
    return all(any(re.fullmatch(p, line) for line in rest) for p in patterns)


def test_the_tutorial(lab, steps, newcomer, tmp_path, pytestconfig):
    def run(step):
        command = step.command.replace("/tmp/shop", str(tmp_path / "shop"))
        # To a file, since a server that stays behind would keep a pipe open.
        with (tmp_path / "output").open("w+") as output:
            status = lab.popen(
                ["bash", "-c", command],
                "demo",
                env=newcomer,
                cwd=pytestconfig.rootpath,
                stdout=output,
                stderr=output,
            ).wait()
            output.seek(0)
            said = output.read()
        expected = 2 if command.startswith("ftc plan") else 0
        assert status == expected and shows(said, step.output), f"$ {command}\n{said}"
        if command.startswith("grep"):
            assert "ICMP" not in said

    for step in steps("tutorial.rst"):
        if LOOKS.match(step.command):
            eventually(lambda step=step: run(step), seconds=60)
        else:
            run(step)
