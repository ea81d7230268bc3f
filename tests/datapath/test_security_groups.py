"""No contract changes a verdict, and no project reaches another's ports."""

import sys

import openstack.exceptions
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.vxlan import VXLAN

from flowtap_agent.compile import tunnel
from tests.harness import frames, scenarios, switch
from tests.harness.frames import FROM_VM, TO_VM, tagged, udp
from tests.harness.guest import Trial, check
from tests.harness.tenant import BARRED_UDP, CLOSED, Tenant
from tests.harness.waiting import quiet

pytestmark = pytest.mark.cross_section

SEND = """
import socket, sys
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.sendto(bytes.fromhex(sys.argv[1]), (sys.argv[2], 4790))
"""


@pytest.fixture
def alt(lab):
    other = Tenant(lab, "alt-demo")
    yield other
    other.close()


def test_the_verdicts_without_a_contract(town):
    scenarios.verdicts_hold(town.web, [town.near, town.far, town.rogue_near])


@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_no_contract_changes_a_verdict(demo, town, monitor, action):
    monitor.hand_back()
    demo.taps([(vm, monitor, {"action": action}) for vm in (town.web, town.near)])
    peers = [town.near, town.far, town.rogue_near, town.rogue_far]
    scenarios.verdicts_hold(town.web, peers)


def test_the_monitor_sees_what_a_security_group_then_drops(lab, demo, town):
    demo.tap(town.web, town.local)
    with Trial() as trial:
        probe = udp(town.rogue_far, town.web, CLOSED)
        if lab.options.backend == "ovs":
            trial.send(town.rogue_far, probe, [town.local], [town.web])
        else:  # OVN has judged it by the time that FlowTap gets it.
            trial.send(town.rogue_far, probe, misses=[town.local, town.web])
        for frame in scenarios.spoofed(town.web, town.rogue_far).values():
            trial.send(town.web, frame, [town.local], [town.rogue_far])


def test_a_monitor_can_put_back_only_what_the_groups_pass(demo, town, monitor):
    web, peer = town.web, town.rogue_far
    vlan = demo.redirect(web, monitor).vlan_id
    # Under OVN the guard must have seen the connection.
    check(peer, udp(peer, web), misses=[web])
    with Trial() as trial:
        allowed = udp(peer, web)
        trial.send(monitor, tagged(allowed, vlan, TO_VM), [(web, allowed)])
        for frame in (
            udp(peer, web, CLOSED),
            udp(peer, web, CLOSED, dst="02:00:00:00:dd:01"),
            tagged(udp(peer, web, CLOSED), 0),
        ):
            trial.send(monitor, tagged(frame, vlan, TO_VM), misses=[web])
        for frame in (
            udp(web, peer, BARRED_UDP),
            tagged(udp(web, peer, BARRED_UDP), 0),
            *scenarios.spoofed(web, peer).values(),
        ):
            trial.send(monitor, tagged(frame, vlan, FROM_VM), misses=[peer])
        # Nor can it use the channel to reach another port.
        astray = udp(peer, town.near)
        trial.send(monitor, tagged(astray, vlan, TO_VM), misses=[town.near])


def test_the_monitor_of_a_forward_can_put_nothing_back(demo, town, monitor):
    vlan = demo.tap(town.bare, monitor, delivery="vlan").vlan_id
    with Trial() as trial:
        for way, frame in (
            (TO_VM, udp(town.far, town.bare)),
            (FROM_VM, udp(town.bare, town.far)),
        ):
            trial.send(monitor, tagged(frame, vlan, way), misses=[town.bare, town.far])


def test_only_the_monitor_can_hand_a_frame_back(demo, town, monitor):
    bare = town.bare
    vlan = demo.redirect(bare, monitor).vlan_id
    with Trial() as trial:
        for forger in (bare, town.rogue_near, town.rogue_far, town.spare):
            frame = udp(town.far, bare, src=monitor.mac)
            trial.send(forger, tagged(frame, vlan, TO_VM), misses=[bare])
            frame = udp(bare, town.rogue_far)
            trial.send(forger, tagged(frame, vlan, FROM_VM), misses=[town.rogue_far])


def test_a_channel_is_taken_only_from_its_own_node(lab, demo, town):
    demo.redirect(town.bare, town.remote)
    ((channel,),) = lab.sql(
        "SELECT number FROM flowtap_channels WHERE src_port_id = %s"
        " AND dst_port_id = %s",
        (town.bare.port_id, town.remote.port_id),
    )

    def inject(sender, recipient, kind):
        frame = udp(town.far, town.bare)
        header = VXLAN(flags=8, vni=tunnel.vni(kind, TO_VM, channel))
        words = [(bytes(header) + frame).hex(), lab.node(recipient).address]
        lab.node(sender).check_at_datapath([sys.executable, "-IS", "-c", SEND, *words])
        quiet()
        quiet()
        return frame

    assert town.bare.copies(inject(3, 1, tunnel.Kind.RETURNED))
    assert not town.bare.copies(inject(2, 1, tunnel.Kind.RETURNED))
    assert town.remote.copies(inject(1, 3, tunnel.Kind.TAGGED))
    assert not town.remote.copies(inject(2, 3, tunnel.Kind.TAGGED))


def test_a_vms_own_vxlan_packet_is_only_data(lab, demo, town):
    demo.redirect(town.bare, town.remote)
    inner = udp(town.far, town.bare)
    vni = tunnel.vni(tunnel.Kind.RETURNED, TO_VM, 1)
    outer = IP(src=lab.node(3).address, dst=lab.node(1).address) / UDP(dport=4790)
    forged = frames.ether(town.rogue_near, town.far, dst=frames.BROADCAST) / outer
    town.rogue_near.send(forged / VXLAN(flags=8, vni=vni) / inner)
    quiet()
    assert not town.bare.copies(inner)


def test_a_networks_owner_can_neither_watch_nor_send_to_anothers_port(
    lab, tenant, alt, town, idle
):
    network = tenant.network(is_shared=True)
    (owner,) = tenant.vms(owner=(network, 1))
    (stranger,) = alt.vms(stranger=(network, 1, {"secured": True}))
    # The trap: Neutron shows the port to the network's owner.
    assert tenant.api.get_port(stranger.port_id)
    try:
        for source, destination in ((stranger, owner), (owner, stranger)):
            for action in ("forward", "redirect"):
                with pytest.raises(openstack.exceptions.NotFoundException):
                    tenant.tap(source, destination, action=action)
        switch.assert_idle(*lab.nodes())

        # Nor does a watched VM get the stranger's frames by taking its MAC.
        town.local.hand_back()
        for action in ("forward", "redirect"):
            tenant.tap(owner, town.local, action=action)
            (peer,) = tenant.vms(peer=(network, 2))
            owner.send(udp(owner, peer, src=stranger.mac))
            quiet()
            check(peer, udp(peer, stranger), [stranger], [town.local, owner])
            tenant.delete_contracts()
    finally:
        alt.close()
