"""From a daemon's start until it is at work, beside the import of its libraries.

The memory is that of its largest process.
"""

import subprocess
import sys

import psutil

from flowtap.lab import ini, monitor, users
from tests.bench.interfaces.table import BESIDE_A_FLOOR, Call, Row, command, peak

_POLICY = """
service(app, pod) :- kubernetes:pod_labels(pod, "app", app)
execute[flowtap:isolate(app)] :- service(app, _)
"""


def _until(name, host, argv, words, libraries):
    def run(project):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with host.popen(["timeout", "120", *argv], **streams) as process:
            said = ""
            while words not in said and (line := process.stdout.readline()):
                said += line
            assert words in said, said
            family = psutil.Process(process.pid).children(recursive=True)
            memory = max(peak(each.pid) for each in family)
            for each in family[::-1]:
                each.kill()
        return memory

    floor = [sys.executable, "-c", f"import {libraries}"]
    peer = Call(
        f"importing {name}'s libraries", lambda project: command(project, floor)
    )
    return Row(Call(name, run), peer, None, BESIDE_A_FLOOR)


def starts(project):
    lab, vm = project.tenant.lab, project.vm("sensor")
    # Its own state is in the VM's /run.
    monitor.connect_to_api(lab, vm)
    vm.run(["ip", "link", "add", "outside", "type", "veth", "peer", "name", "o"])
    vm.run(["ip", "link", "add", "inside", "type", "veth", "peer", "name", "i"])
    edge, policy = lab.files.config("shard"), lab.files.root / "pods.dl"
    login = {"auth_type": "password", "interface": "public"}
    ini.write(
        edge,
        {
            "DEFAULT": {"use_stderr": True},
            "edge": {"state_path": "/run/edge"},
            "service_auth": login | users.credentials("service"),
        },
    )
    policy.write_text(_POLICY)
    own = {"auth_type": "password", **users.credentials(project.user)}
    member = {"monitor": "guard", "interface": "eth0", "port_id": vm.port_id}
    files = monitor.Daemon(vm, lab.files.root / "member", own, "suricata", **member)
    return [
        _until(
            "ftc serve",
            lab.control,
            ["ftc", "serve", "--config-file", lab.files.config("ftc")],
            "Listening for notifications",
            "openstack.network.v2._proxy, oslo_log.log, oslo_messaging, tooz",
        ),
        _until(
            "flowtap-monitor",
            vm,
            ["flowtap-monitor", "--config-file", files.config_file],
            "Assignments: 1",
            "openstack.network.v2._proxy, oslo_log.log, pyroute2",
        ),
        _until(
            "flowtap-edge",
            vm,
            [
                *("flowtap-edge", "run", "--outside=outside", "--inside=inside"),
                "--config-file",
                edge,
            ],
            "All rules are in force",
            "keystoneauth1.session, msgspec, numpy, oslo_log.log, prometheus_client",
        ),
        _until(
            "flowtap-pods",
            vm,
            ["flowtap-pods", "run", "--policy", policy, "--log-directory=/run/pods"],
            "The policy is in force",
            "dns.resolver, lark, msgspec, psutil, pyroute2, yaml",
        ),
    ]
