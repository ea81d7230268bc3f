"""The other firewall drivers, direct egress, DVR, and a node without br-tun."""

import types

import pytest
from prometheus_client.parser import text_string_to_metric_families
from scapy.layers.inet import ICMP, TCP
from scapy.layers.l2 import Ether

from flowtap.lab.options import Options
from tests.harness import isolation, scenarios, switch, traffic
from tests.harness.frames import FROM_VM, TO_VM, ether, ip, tagged, token, udp
from tests.harness.guest import Trial, check
from tests.harness.tenant import BARRED_UDP, CLOSED, Tenant
from tests.harness.waiting import eventually, holds, quiet

pytestmark = pytest.mark.ovs

DIRECT = {"agent": {"explicitly_egress_direct": True}}
NATIVE_DIRECT, HYBRID, NOOP, NOOP_DIRECT = 1, 2, 3, 4
METRICS_PORT = 9465
MTU = 1450


@pytest.fixture(scope="module")
def _cloud(make_lab):
    lab = make_lab(
        Options(
            nodes=4,
            firewall="openvswitch,iptables_hybrid,noop,noop",
            features=frozenset({"dvr"}),
            no_tunnels=frozenset({NOOP_DIRECT}),
            config={"flowtap": {"metrics_port": METRICS_PORT, "first_table": 150}},
            node_config={NATIVE_DIRECT: DIRECT, NOOP_DIRECT: DIRECT},
        )
    )
    tenant = Tenant(lab)
    net, quarters = (tenant.network("vlan", mtu=MTU) for _ in range(2))
    specs = {}
    for node in lab.options.numbers:
        specs[f"web{node}"] = (net, node, {"secured": True})
        specs[f"bare{node}"] = (net, node)
        specs[f"monitor{node}"] = (quarters, node, {"fixed_ips": []})
    guests = dict(zip(specs, tenant.vms(**specs), strict=True))
    yield types.SimpleNamespace(lab=lab, tenant=tenant, net=net, guests=guests)
    for guest in tenant.guests:
        guest.close()


@pytest.fixture
def cloud(_cloud):
    _cloud.tenant.reset()
    return _cloud


def cast(cloud, node):
    """A node's two VMs and monitor, and a VM and the monitor of the next node."""
    other = node % 4 + 1
    names = [f"web{node}", f"bare{node}", f"monitor{node}"]
    return [cloud.guests[n] for n in (*names, f"bare{other}", f"monitor{other}")]


@pytest.mark.parametrize("node", [NATIVE_DIRECT, HYBRID, NOOP, NOOP_DIRECT])
def test_forward_and_redirect(cloud, node):
    web, bare, local, far, remote = cast(cloud, node)
    scenarios.both_actions_work(cloud.tenant, web, [bare, far], remote)
    scenarios.both_actions_work(cloud.tenant, bare, [web, far], local)


@pytest.mark.parametrize("node", [NATIVE_DIRECT, HYBRID, NOOP, NOOP_DIRECT])
def test_isolate(cloud, node):
    web, bare, _, far, _ = cast(cloud, node)
    isolation.rules_hold(cloud.tenant, web, [far], [bare])
    isolation.rules_hold(cloud.tenant, bare, [web], [far])


@pytest.mark.parametrize("node", [NATIVE_DIRECT, HYBRID])
def test_verdicts_hold_against_contracts_and_monitors(cloud, node):
    web, bare, _, far, remote = cast(cloud, node)
    scenarios.introduce(web, [bare, far])
    remote.hand_back()
    contract = cloud.tenant.tap(web, remote)
    scenarios.verdicts_hold(web, [bare, far])
    vlan = cloud.tenant.edit(contract, action="redirect").vlan_id
    scenarios.verdicts_hold(web, [bare, far])
    with Trial() as trial:
        trial.send(remote, tagged(udp(far, web, CLOSED), vlan, TO_VM), misses=[web])
        for frame in (udp(web, far, BARRED_UDP), *scenarios.spoofed(web, far).values()):
            trial.send(remote, tagged(frame, vlan, FROM_VM), misses=[far])


def test_fragments_return_past_the_iptables_guard(cloud):
    web, _, local, far, _ = cast(cloud, HYBRID)
    local.hand_back()
    cloud.tenant.redirect(web, local)
    for address in (far.ip, far.ip6):
        assert traffic.pings(web, address, size=3600)


@pytest.mark.parametrize("protocol", ["tcp", "icmp"])
def test_a_false_length_opens_no_way_past_the_iptables_guard(cloud, protocol):
    web, bare, local, *_ = cast(cloud, HYBRID)
    scenarios.introduce(web, [bare])
    vlan = cloud.tenant.redirect(web, local, direction="egress").vlan_id

    def frame(payload, sender=web, recipient=bare, **length):
        packet = ip(sender, recipient, **length) / payload
        return bytes(ether(sender, recipient) / packet) + (token() if length else b"")

    # The VM itself sends what a cut packet reads as: port 0, or an echo reply.
    if protocol == "tcp":
        web.send(frame(TCP(sport=0, dport=0)))
        unused = TCP(sport=40000, dport=CLOSED)
    else:
        bare.send(frame(ICMP(), sender=bare, recipient=web))
        unused = ICMP()
    assert holds(lambda: any(Ether(f).haslayer(type(unused)) for f in local.received))
    cloud.lab.node(HYBRID).check(["ovs-appctl", "revalidator/purge"])
    local.send(tagged(frame(unused, len=22), vlan, FROM_VM))
    quiet()
    check(local, tagged(frame(unused / token()), vlan, FROM_VM), misses=[bare])


def test_a_guests_tag_does_not_cross_networks_without_a_firewall(cloud):
    _, bare, stranger, _, remote = cast(cloud, NOOP)
    remote.hand_back()
    cloud.tenant.redirect(bare, remote)
    vlan = switch.local_vlan(cloud.lab.node(NOOP), bare.port_id)
    sender = types.SimpleNamespace(mac=stranger.mac, ip="192.0.2.1")
    with Trial() as trial:
        for frame in (udp(sender, bare), scenarios.broadcast(sender)):
            trial.send(stranger, tagged(frame, vlan), misses=[bare, remote])


def test_a_monitor_behind_iptables_is_an_error(cloud):
    contract = cloud.tenant.tap(cloud.guests["bare1"], cloud.guests["web2"], wait=False)
    cloud.tenant.wait(contract, "ERROR", "port security")


def test_igmp_snooping_is_an_error_for_a_redirect(cloud):
    _, bare, local, *_ = cast(cloud, NOOP)
    contract = cloud.tenant.redirect(bare, local)
    snoop = ["set", "Bridge", "br-int"]
    cloud.lab.node(NOOP).vsctl(*snoop, "mcast_snooping_enable=true")
    cloud.tenant.wait(contract, "ERROR", "IGMP snooping")
    cloud.lab.node(NOOP).vsctl(*snoop, "mcast_snooping_enable=false")
    cloud.tenant.wait(contract)


def test_metrics(cloud):
    _, bare, _, far, remote = cast(cloud, NOOP)
    node = cloud.lab.node(NOOP)

    def scrape():
        text = node.check(["curl", "-sSf", f"http://127.0.0.1:{METRICS_PORT}/metrics"])
        return {
            (sample.name, *sorted(sample.labels.values())): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    cloud.tenant.tap(bare, remote, flow="udp", max_kbps=1000)
    delivered = ("flowtap_packets_total", "delivered", "egress")
    before = scrape()
    check(bare, udp(bare, far), [remote])

    def counted():
        now = scrape()
        assert now[delivered] > before.get(delivered, 0)
        assert now["flowtap_contracts", "ACTIVE"] == 1
        assert now["flowtap_flows",] == len(switch.flows(node, switch.OURS))
        peer = cloud.lab.node(NOOP_DIRECT).address
        assert now["flowtap_tunnel_up", *sorted([peer, "64"])] == 1

    eventually(counted)


@pytest.mark.slow
def test_distributed_routing(cloud):
    tenant = cloud.tenant
    external, outside = tenant.outside()
    # The VLAN network's frames cross in another form than the VXLAN network's.
    overlay = tenant.network()
    tenant.router(cloud.net, overlay, external=external)
    inner, caller = tenant.vms(inner=(overlay, NATIVE_DIRECT), caller=(overlay, HYBRID))
    guests = types.SimpleNamespace(**cloud.guests)
    floating = (outside, tenant.floating_ip(external, guests.web2))
    for source, callers in (
        (inner, [(guests.bare1, inner.ip), (guests.bare2, inner.ip)]),
        (guests.web1, [(inner, guests.web1.ip), (caller, guests.web1.ip)]),
        (guests.bare1, [(caller, guests.bare1.ip)]),
        (guests.web2, [(inner, guests.web2.ip), floating]),
    ):
        scenarios.routed_connections_are_whole(tenant, source, guests.monitor4, callers)


def test_copies_take_no_entry_of_the_monitors_node(cloud):
    source, peer = cloud.guests[f"bare{NOOP}"], cloud.guests[f"web{NOOP}"]
    monitor, node = cloud.guests[f"monitor{HYBRID}"], cloud.lab.node(HYBRID)
    scenarios.introduce(source, [peer])
    cloud.tenant.tap(source, monitor, flow="udp")
    check(source, udp(source, peer, 5123), [peer, monitor])
    assert "dport=5123" not in node.check(["conntrack", "-L", "-p", "udp"])
    cloud.tenant.withdraw()
    assert holds(lambda: "flowtap" not in node.check(["iptables", "-t", "raw", "-S"]))
