"""Real services, started on the files that DevStack and the plugin wrote.

A lab without FlowTap lends its database server, broker, Keystone and switch. DevStack
makes Neutron's database anew, and its Neutron takes the place of the lab's.
"""

import contextlib
import urllib.parse

import pytest
import yaml

from flowtap.lab.options import Options
from tests.devstack.machine import ML2_CONF, NEUTRON_CONF, Machine
from tests.harness import switch
from tests.harness.waiting import holds

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

PATIENCE = 300
AGENTS = {
    "ovs": ("q-agt", "Agent initialized successfully"),
    "ovn": ("flowtap-agent", "in front of OVN"),
}

# All of it says where the lab's parts are, and none concerns FlowTap.
LOCAL_CONF = """
HOST_IP={control}
MYSQL_HOST={control}
SERVICE_HOST={control}
TUNNEL_ENDPOINT_IP=198.19.0.11
RABBIT_USERID=lab
RABBIT_PASSWORD={password}
SERVICE_PASSWORD={password}
Q_ADMIN_USERNAME=service
Q_USE_ROOTWRAP=False
Q_USE_ROOTWRAP_DAEMON=False
Q_NOTIFY_NOVA_PORT_STATUS_CHANGES=False
Q_NOTIFY_NOVA_PORT_DATA_CHANGES=False
OVS_DATAPATH_TYPE=netdev
OVS_BRIDGE_MAPPINGS=physnet1:br-physnet1
MYSQL_GATHER_PERFORMANCE=False
ENABLE_DEBUG_LOG_LEVEL=False
disable_service q-dhcp q-l3 q-meta q-ovn-agent
enable_plugin lab unused

[[post-config|$NEUTRON_CONF]]
[DEFAULT]
rpc_workers = 1
dhcp_agent_notification = false
[keystone_authtoken]
cafile =
memcached_servers =

[[post-config|/$Q_PLUGIN_CONF_FILE]]
[agent]
root_helper = env
[ovs]
ovsdb_connection = unix:{switch}/db.sock

[[post-config|$FLOWTAP_AGENT_CONF]]
[flowtap]
ovs_rundir = {switch}
"""


def machine_beside(lab, root, devstack):
    login = lab.shell().environment()
    machine = Machine(root, devstack, lab.control.command)
    machine.use_real("ftc", "mysql", "neutron-db-manage", "openstack")
    machine.use_real("neutron-openvswitch-agent", "flowtap-agent")
    machine.configure(
        "local.conf.sample"
        if lab.options.backend == "ovn"
        else "local.conf.ovs.sample",
        LOCAL_CONF.format(
            control=urllib.parse.urlsplit(login["OS_AUTH_URL"]).hostname,
            password=login["OS_PASSWORD"],
            switch=lab.node(1).environment()["OVS_RUNDIR"],
        ),
    )
    # DevStack takes this from no setting, but a plugin's come later than its own.
    settings = root / "lab/devstack/settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"KEYSTONE_SERVICE_URI={login['OS_AUTH_URL']}\n")
    names = "auth_url username password project_name user_domain_id project_domain_id"
    auth = {name: login[f"OS_{name.upper()}"] for name in names.split()}
    clouds = root / ".config/openstack/clouds.yaml"
    clouds.parent.mkdir(parents=True)
    clouds.write_text(yaml.dump({"clouds": {"devstack-system-admin": {"auth": auth}}}))
    return machine


@contextlib.contextmanager
def running(machine, host, name, argv, **variables):
    path = machine.root / f"logs/{name}.log"
    with path.open("w") as log:
        command = machine.command(argv, "open", **variables)
        process = host.popen(command, stdout=log, stderr=log)

    def wait_for(words):
        def said():
            text = path.read_text()
            if process.poll() is not None:
                pytest.fail(f"{name} has ended:\n{text[-3000:]}")
            return words in text

        assert holds(said, PATIENCE, 0.5), path.read_text()[-3000:]

    try:
        yield wait_for
    finally:
        # Its workers end with the lab.
        process.kill()
        process.wait()


def test_a_stored_policy_becomes_a_working_contract(devstack, make_lab, tmp_path):
    lab = make_lab(Options(nodes=1, without={"plugin", "agent"}))
    own = "ovn-maintenance" if lab.options.backend == "ovn" else "agent"
    for name in (own, "neutron-periodic", "neutron-rpc", "neutron-api"):
        lab.service(name).stop()
    admin, node = lab.connect(), lab.node(1)
    admin.identity.delete_role(admin.identity.find_role("flowtap_monitor"))

    machine = machine_beside(lab, tmp_path, devstack)
    machine.phases("stack")
    assert admin.identity.find_role("flowtap_monitor")

    endpoint = admin.session.get_endpoint(service_type="network")
    api = ["pyuwsgi", "--module=neutron.wsgi.api:application", "--need-app"]
    api += ["--enable-threads", "--buffer-size=65535", "--add-header=Connection: close"]
    api += [f"--http-socket={urllib.parse.urlsplit(endpoint).netloc}"]
    files = [f"--config-file=/{name}" for name in (NEUTRON_CONF, ML2_CONF)]
    with contextlib.ExitStack() as stack:

        def start(*arguments, **variables):
            return stack.enter_context(running(machine, *arguments, **variables))

        start(lab.control, "api", api)("ready in")
        start(lab.control, "rpc", ["neutron-rpc-server", *files])("Loading Plugin")
        ftc = start(lab.control, "ftc", machine.start_command("flowtap-ftc"))
        rundir = node.environment()["OVS_RUNDIR"]
        name, ready = AGENTS[lab.options.backend]
        start(node, "agent", machine.start_command(name), OVS_RUNDIR=rundir)(ready)
        ftc("Listening for notifications")
        assert holds(lambda: list(admin.network.agents()), PATIENCE, 0.5)

        demo = lab.connect("demo")
        network = demo.network.create_network()
        web, ids = (demo.network.create_port(network_id=network.id) for _ in range(2))
        lab.create_vms([("web", web.id), ("ids", ids.id)])
        text = f'execute[flowtap:tap("{web.id}", "{ids.id}", "tcp", "forward")]'
        body = {"flowtap_policy": {"text": text}}
        demo.network.post("/flowtap-policies", json=body, raise_exc=True)

        def statuses():
            contracts = demo.network.get("/flowtaps").json()["flowtaps"]
            return [(each["src_port_id"], each["status"]) for each in contracts]

        holds(lambda: statuses() == [(web.id, "ACTIVE")], PATIENCE, 0.5)
        assert statuses() == [(web.id, "ACTIVE")]
        assert switch.flows(node, switch.OURS)
