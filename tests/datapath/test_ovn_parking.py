"""Under OVN, a port that must be closed is closed from its first frame on any node."""

import http.server
import json
import threading

import openstack.exceptions
import pytest

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.sync import PARKING_BRIDGE
from tests.harness import traffic
from tests.harness.waiting import holds

pytestmark = [pytest.mark.ovn, pytest.mark.cross_section]


def bridge_name(lab, port_id):
    """As Nova is told, whether it lists ports or shows one."""
    (listed,) = lab.neutron("GET", f"/ports?id={port_id}")["ports"]
    shown = lab.neutron("GET", f"/ports/{port_id}")["port"]
    (name,) = {port["binding:vif_details"]["bridge_name"] for port in (listed, shown)}
    return name


@pytest.fixture
def nova_events(lab):
    """What Neutron sends to a stand-in for Nova, on the lab's control host."""
    events = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            events.extend(body["events"])
            answer = {"events": [each | {"code": 200} for each in body["events"]]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with lab.control.network():
        server = http.server.HTTPServer((layout.CONTROL_ADDRESS, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    identity = lab.connect("admin").identity
    service = identity.create_service(name="nova", type="compute")
    url = f"http://{layout.CONTROL_ADDRESS}:{server.server_port}/v2.1"
    identity.create_endpoint(service_id=service.id, interface="public", url=url)
    # It has a catalog without Nova.
    lab.service("neutron-api").restart()
    yield events
    identity.delete_service(service)
    server.shutdown()
    server.server_close()


def test_nova_learns_which_ports_to_park(lab, demo, town, nova_events):
    web = town.web
    server_id = demo.api.get_port(web.port_id).device_id
    event = {"name": "network-changed", "server_uuid": server_id, "tag": web.port_id}
    contract = demo.redirect(web, town.local, failure_mode="open")
    assert bridge_name(lab, web.port_id) == "br-int"
    for change, bridge in (
        ({"failure_mode": "closed"}, PARKING_BRIDGE),
        ({"admin_state_up": False}, "br-int"),
    ):
        nova_events.clear()
        demo.client.update_flowtap(contract, **change)
        assert bridge_name(lab, web.port_id) == bridge
        assert holds(lambda: event in nova_events, 20)
    assert bridge_name(lab, town.local.port_id) == "br-int"


def test_a_migration_to_a_dead_agent_stays_closed_or_is_refused(
    lab, demo, tenant, town
):
    (vm,) = tenant.vms(rover=(town.net, 1))
    wall, agent = demo.redirect(vm, town.local), lab.service("agent", 2)
    # A node that has work checks in often, and so is soon missed.
    canary = demo.tap(town.far, town.spare)
    agent.kill()
    try:
        with traffic.nothing_passes(vm, town.rogue_near):
            vm.vm.migrate(2, wait=False)
            assert lab.node(2).vsctl("list-ports", PARKING_BRIDGE)
    finally:
        agent.start()
    demo.wait(wall)
    town.local.hand_back()
    traffic.until_it_passes(vm, town.rogue_near)

    vm.vm.migrate(1)
    agent.kill()
    try:
        demo.wait(canary, "DOWN", "stopped reporting")
        with pytest.raises(LabError, match=r"409.*not running on node2"):
            vm.vm.migrate(2)
    finally:
        agent.start()
    traffic.until_it_passes(vm, town.rogue_near)


def test_a_closed_port_is_not_bound_where_no_agent_ever_ran(demo, tenant, town):
    closed, other = tenant.port(town.net), tenant.port(town.net)
    demo.redirect(closed, town.local, wait=False)
    demo.tap(other, town.local, wait=False)
    with pytest.raises(openstack.exceptions.ConflictException, match="on elsewhere"):
        tenant.admin.update_port(closed, binding_host_id="elsewhere")
    tenant.admin.update_port(other, binding_host_id="elsewhere")


def test_a_closed_subport_parks_its_parent_and_follows_it(lab, demo, tenant, town):
    other = tenant.network()
    parent, child, late = (tenant.port(network) for network in (town.net, other, other))
    subport = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 7}
    wall = demo.redirect(child, town.remote, wait=False)
    trunk = tenant.api.create_trunk(port_id=parent.id, sub_ports=[subport])
    tenant.undo.callback(tenant.api.delete_trunk, trunk)
    vm = lab.create_vm("trunked", parent.id, node=1)
    tenant.undo.callback(vm.delete)
    assert bridge_name(lab, parent.id) == PARKING_BRIDGE
    device, ips = vm.add_subport(child.id), [ip["ip_address"] for ip in child.fixed_ips]
    sub = tenant.adopt(vm, "sub", child.mac_address, ips, other.mtu, child.id, device)
    native = tenant.adopt(vm, "native", vm.mac, vm.ips, other.mtu, parent.id)
    (peer,) = tenant.vms(peer=(other, 2))
    with traffic.nothing_passes(sub, peer):
        vm.migrate(2)
        demo.wait(wall)
        traffic.until_it_passes(native, town.far)
    town.remote.hand_back()
    traffic.until_it_passes(peer, sub)

    # A wall on the parent leaves the subport's frames alone.
    demo.redirect(native, town.local)
    traffic.until_it_passes(sub, peer, unseen_by=town.local)

    demo.redirect(late, town.remote, wait=False)
    addition = subport | {"port_id": late.id, "segmentation_id": 8}
    with pytest.raises(openstack.exceptions.ConflictException, match="closed redirect"):
        tenant.api.add_trunk_subports(trunk, [addition])
    assert len(tenant.api.get_trunk(trunk).sub_ports) == 1
