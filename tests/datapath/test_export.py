"""What a sensor outside the cloud gets, and what it can do."""

import contextlib
import socket
import threading

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from flowtap.lab import layout
from tests.harness import frames, switch
from tests.harness.frames import udp
from tests.harness.guest import check
from tests.harness.sensor import ADDRESS, KINDS, VACANT, Sensor, wrap
from tests.harness.tenant import OPEN_TCP
from tests.harness.waiting import eventually, holds, quiet

KEYS = {"vxlan": 2**24 - 1, "gre": 2**32 - 1, "erspan": 1023}
BODY = 20000


@pytest.fixture(scope="module")
def sensor(lab):
    with contextlib.closing(Sensor(lab)) as made:
        yield made


@pytest.fixture
def export(demo, make_monitor):
    def make(*remotes, **attrs):
        monitor = make_monitor(demo, mode="passive", **attrs)
        for remote in remotes:
            member = demo.client.create_member(monitor.monitor_id, remote=remote)
            monitor.members[remote] = member.id
        return monitor

    return make


def sent(sensor, sender, frame, recipient):
    check(sender, frame, [recipient])
    return holds(lambda: sensor.exported(frame), 5)


def unsent(sensor, sender, recipient):
    frame = udp(sender, recipient)
    check(sender, frame, [recipient])
    return not sensor.exported(frame)


@pytest.mark.cross_section
def test_full_size_frames_leave_and_nothing_enters(lab, demo, town, sensor, export):
    web, near, node = town.web, town.near, lab.node(1)
    contracts = [
        export(f"{kind}:{ADDRESS},key={key}").watch(web, flow="udp", wait=False)
        for kind, key in KEYS.items()
    ]
    for contract in contracts:
        assert not demo.wait(contract).status_detail
    # The very first copies must arrive too.
    for sender, recipient in ((web, near), (near, web)):
        frame = frames.full_size(sender, recipient)
        check(sender, frame, [recipient])
        holds(lambda frame=frame: len(sensor.exported(frame)) == len(KEYS), 5)
        wanted = [(kind, key, frame) for kind, key in KEYS.items()]
        assert sorted(sensor.exported(frame)) == sorted(wanted)
    for contract in contracts:
        demo.assert_counts(contract, "egress", packets=1, bytes=len(frame))

    segment = demo.admin.get_network(town.net.id).provider_segmentation_id
    outer = Ether(src=sensor.mac, dst=layout.tunnel_mac(1))
    outer /= IP(src=ADDRESS, dst=node.address)
    inner = udp(town.far, web)
    for kind, key in KEYS.items():
        sensor.send(*(outer / wrap(kind, n, inner) for n in (0, key, segment % 1024)))
    # Neutron's own tunnels work as before.
    check(town.far, udp(town.far, web), [web])
    assert not web.copies(inner)
    for kind in KINDS:
        counts = ["ovs-ofctl", "dump-ports", switch.ours(node), f"ftx-{kind}"]
        assert "rx pkts=0," in node.check(counts)

    demo.withdraw()
    assert holds(lambda: "ftx-" not in node.vsctl("list-ports", switch.ours(node)))


def _serve(listener):
    with contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as client:
                client.recv(4096)
                head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % BODY
                client.sendall(head + b"x" * BODY)


@pytest.mark.parametrize(
    "engine",
    ["suricata", pytest.param("zeek", marks=[pytest.mark.zeek, pytest.mark.slow])],
)
def test_a_stock_engine_logs_the_connection(
    demo, town, sensor, export, engine, tmp_path
):
    web, ports = town.web, dict(zip(KINDS, range(OPEN_TCP, 65536), strict=False))
    with contextlib.ExitStack() as undo:
        responses = undo.enter_context(sensor.running(engine, tmp_path))
        contracts = []
        for kind, port in ports.items():
            with web.vm.network():
                listener = undo.enter_context(socket.create_server(("", port)))
            undo.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_serve, args=[listener], daemon=True).start()
            monitor = export(f"{kind}:{ADDRESS}")
            contracts.append(
                monitor.watch(web, flow=f"tcp; tp_dst = {port}", wait=False)
            )
        for contract in contracts:
            demo.wait(contract)

        def logged():
            # Again and again, since the engine may not be listening yet.
            urls = (f"http://{web.ip}:{port}/{kind}" for kind, port in ports.items())
            town.far.vm.check(["curl", "-sm30", *urls])
            assert responses() >= {(f"/{kind}", BODY) for kind in KINDS}

        eventually(logged, pause=1)


@pytest.mark.slow
def test_a_copy_that_would_not_fit_is_an_error(lab, demo, town, sensor, export):
    web, near, node = town.web, town.near, lab.node(1)
    contract = export(f"gre:{ADDRESS}", delivery="vlan").watch(web, flow="udp")
    frame = frames.full_size(web, near)
    tagged = frames.tagged(frame, contract.vlan_id)
    assert sent(sensor, web, frame, near) == [("gre", 0, tagged)]
    demo.assert_counts(contract, "egress", packets=1, no_monitor=0)

    device = node.check(["ip", "route", "get", ADDRESS]).split()[2]
    route = [ADDRESS, "dev", device, "mtu", str(web.mtu + 45)]
    node.check(["ip", "route", "add", *route])
    try:
        demo.wait(contract, "ERROR", "Lower the network's MTU by 1,")
        assert unsent(sensor, web, near)
        demo.assert_counts(contract, "egress", packets=1, no_monitor=1)
        if lab.options.datapath == "netdev":
            demo.edit(contract, snaplen=200)
            frame = frames.full_size(web, near)
            ((_, _, cut),) = sent(sensor, web, frame, near)
            assert cut == frames.tagged(frame[:200], contract.vlan_id)
        node.check(["ip", "route", "replace", "unreachable", ADDRESS])
        demo.wait(contract, "ERROR", "no route")
    finally:
        node.check(["ip", "route", "flush", ADDRESS])


@pytest.mark.slow
def test_sensors_share_drain_and_fail_over(demo, town, sensor, export):
    web, near = town.web, town.near
    light, heavy = (f"vxlan:{ADDRESS},key={key}" for key in (1, 2))
    monitor = export(light, heavy, f"vxlan:{VACANT}", selection="connections")
    monitor.set(heavy, weight=4)
    contract = monitor.watch(web, flow="udp")

    def keys():
        several = [udp(web, near, sport=40000 + n) for n in range(100)]
        web.send(*several)
        assert holds(lambda: all(map(sensor.exported, several)), 5)
        quiet()
        return [key for frame in several for _, key, _ in sensor.exported(frame)]

    found = keys()
    assert len(found) == 100 and 0 < found.count(1) < found.count(2)
    monitor.drain(heavy)
    assert keys() == [1] * 100
    demo.client.delete_member(monitor.monitor_id, monitor.members[light])
    demo.wait(contract, "DOWN", "does not answer")


@pytest.mark.slow
def test_copies_stop_when_a_node_takes_the_address(lab, demo, town, sensor, export):
    web, near, node = town.web, town.near, lab.node(1)
    remote = f"vxlan:{ADDRESS}"
    monitor = export(remote)
    contract = monitor.watch(web, flow="udp")

    lab.sql("INSERT INTO flowtap_nodes VALUES ('new', %s, NOW(), 1)", [ADDRESS])
    try:
        monitor.wait(remote, health="DOWN", sources=0)
        demo.wait(contract, "ERROR", "no longer exports")
        assert unsent(sensor, web, near)
    finally:
        lab.sql("DELETE FROM flowtap_nodes WHERE host = 'new'")
    demo.wait(contract)
    assert sent(sensor, web, udp(web, near), near)

    # A node of which the server does not know, as the switch would show it.
    tunnel = ["type=geneve", "options:key=flow", f"options:remote_ip={ADDRESS}"]
    port = ["--", "add-port", "br-new", "new", "--", "set", "Interface", "new"]
    node.vsctl(*node.add_bridge("br-new"), *port, *tunnel)
    try:
        demo.wait(contract, "ERROR", "may not export")
        assert unsent(sensor, web, near)
    finally:
        node.vsctl("del-br", "br-new")
