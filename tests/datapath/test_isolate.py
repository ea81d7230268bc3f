"""The switch enforces a port's connection rules, with no monitor."""

import contextlib
import ipaddress
import random
import time

import pytest
from scapy.layers.inet import ICMP

from flowtap.model import rules
from flowtap.model.rules.connections import Connections, FiveTuple
from flowtap_agent.sightings.log import ALERTS
from tests.harness import frames, isolation, scenarios, switch, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial, check
from tests.harness.isolation import (
    ASKED_TCP,
    ASKED_UDP,
    OTHER_TCP,
    OTHER_UDP,
    SERVED_TCP,
    SERVED_UDP,
    addresses,
    carries,
    connection,
    resolves,
    rule,
    segment,
    usual,
)
from tests.harness.waiting import SLOWNESS, eventually, holds, quiet


@pytest.fixture
def policy(demo, town):
    sets = {"friends": addresses(town.near, town.rogue_far)}
    sets["others"] = addresses(town.far)
    scenarios.introduce(town.web, [town.near, town.rogue_far, town.far])
    with contextlib.closing(isolation.Policy(demo, **sets)) as made:
        yield made


@pytest.fixture
def alerts(demo):
    """Those raised during the test."""
    seq = max((alert.seq for alert in demo.client.alerts()), default=0)
    yield lambda **filters: list(demo.client.alerts(since_seq=seq, **filters))
    for alert in demo.client.alerts():
        demo.client.delete_alert(alert)


@pytest.mark.cross_section
def test_only_what_the_rules_allow_passes(lab, demo, town, source):
    friends, strangers = [town.near, town.rogue_far], [town.rogue_near, town.far]
    isolation.rules_hold(demo, source, friends, strangers)
    scenarios.introduce(source, strangers)
    switch.assert_idle(*lab.nodes())


def test_both_ends_on_one_node_are_isolated(town, policy):
    web, near = town.web, town.near
    policy.amend(home=addresses(web))
    opposite = {"in": "out", "out": "in"}
    mirrored = [r | {"direction": opposite[r["direction"]]} for r in usual("home")]
    policy.isolate(web, usual())
    policy.isolate(near, mirrored)
    for own, theirs in ((web.ip, near.ip), (web.ip6, near.ip6)):
        traffic.transfer(near, web, own, port=SERVED_TCP)
        assert isolation.exchanges(web, near, ASKED_UDP, theirs)


def test_large_datagrams_pass_in_fragments(town, policy):
    """Neutron's own firewall drops them on the userspace datapath."""
    source, friend, size = town.bare, town.rogue_far, 4000
    policy.isolate(source, usual())
    for own, theirs in ((source.ip, friend.ip), (source.ip6, friend.ip6)):
        assert isolation.exchanges(friend, source, SERVED_UDP, own, size)
        assert isolation.exchanges(source, friend, ASKED_UDP, theirs, size)
    closed = frames.ip(friend, source) / frames.UDP(dport=OTHER_UDP) / bytes(size)
    with Trial() as trial:
        first, *others = (
            frames.ether(friend, source) / p for p in closed.fragment(1400)
        )
        trial.send(friend, first, misses=[source])
        friend.send(*others)


def test_a_security_group_does_not_loosen_it(demo, town, policy):
    web, api = town.web, demo.api
    policy.isolate(web, usual())
    group = api.create_security_group(name="wide open")
    for family in ("IPv4", "IPv6"):
        api.create_security_group_rule(
            security_group_id=group.id, direction="ingress", ethertype=family
        )
    ours = [demo.security_group.id]
    api.update_port(web.port_id, security_group_ids=[*ours, group.id])
    try:
        isolation.assert_denies(web, [town.near], [town.rogue_near])
        demo.withdraw()
        traffic.until_it_passes(town.rogue_near, web, scenarios.CLOSED)
        policy.isolate(web, usual())
        isolation.assert_denies(web, [town.near], [town.rogue_near])
    finally:
        api.update_port(web.port_id, security_group_ids=ours)
        api.delete_security_group(group)
    eventually(lambda: scenarios.verdicts_hold(town.near, [town.rogue_near]))


@pytest.mark.cross_section
def test_older_connections_stay_until_their_rule_goes(demo, town, policy, source):
    friend = town.rogue_far
    with (
        connection(friend, source, SERVED_TCP) as served,
        connection(source, friend, ASKED_TCP, friend.ip6) as asked,
        connection(source, friend, OTHER_TCP) as other,
    ):
        contract = policy.isolate(source, usual())
        for client, server in (served, asked):
            assert carries(server, client) and carries(client, server)
        assert not carries(*other, 0.3) and not carries(*other[::-1], 0.3)
        question, answer = (
            udp(source, friend, ASKED_UDP, 5500),
            udp(friend, source, 5500, ASKED_UDP),
        )
        check(source, question, [friend])
        check(friend, answer, [source])

        kept = [each for each in usual() if each["direction"] == "in"]
        demo.edit(contract, rules=isolation.document(kept))
        assert not carries(*asked, 0.3) and not carries(*asked[::-1], 0.3)
        check(friend, udp(friend, source, 5500, ASKED_UDP), misses=[source])
        assert carries(*served)
        policy.amend(friends=[])
        assert not carries(*served, 0.3) and not carries(*served[::-1], 0.3)


@pytest.mark.cross_section
def test_a_new_replica_changes_only_its_set(lab, demo, town, policy):
    web, replica = town.web, town.rogue_near
    contract = policy.isolate(web, usual())
    before = set(switch.flows(lab.node(1), switch.OURS))
    check(replica, udp(replica, web, SERVED_UDP), misses=[web])
    policy.amend(friends=addresses(town.near, town.rogue_far, replica))
    check(replica, udp(replica, web, SERVED_UDP), [web])
    assert len(set(switch.flows(lab.node(1), switch.OURS)) ^ before) == 2
    assert demo.client.get_flowtap(contract).revision_number == contract.revision_number


def test_an_address_is_its_narrowest_services_alone(town, policy):
    web, far, stranger = town.web, town.far, town.rogue_near
    subnet = str(ipaddress.ip_network(f"{web.ip}/24", strict=False))
    for wide in ("0.0.0.0/0", subnet):
        policy.amend(everyone=[wide, "::/0"])
        policy.isolate(web, usual("everyone"))
        with Trial() as trial:
            for version in (4, 6):
                trial.send(stranger, udp(stranger, web, version=version), [web])
                trial.send(far, udp(far, web, version=version), misses=[web])
        policy.tenant.withdraw()


def test_rules_may_list_their_own_addresses_and_any_peer(demo, town):
    web, near, far = town.web, town.near, town.far
    services = {"both": [near.ip, far.ip], "one": [near.ip]}
    connections = [
        rule("in", "both", "udp", SERVED_UDP),
        rule("in", "one", "udp", [5100, 5110]),
        rule("in", None, "udp", OTHER_UDP),
    ]
    scenarios.introduce(web, [near, far])
    rules = isolation.document(connections, services=services)
    demo.tap(web, None, action="isolate", rules=rules)
    with Trial() as trial:
        for sender, ports in (
            (near, {SERVED_UDP, 5100, 5110, OTHER_UDP}),
            (far, {SERVED_UDP, OTHER_UDP}),
            (town.rogue_near, {OTHER_UDP}),
        ):
            for port in (SERVED_UDP, 5099, 5100, 5110, 5111, OTHER_UDP):
                way = "reaches" if port in ports else "misses"
                trial.send(sender, udp(sender, web, port), **{way: [web]})


@pytest.mark.cross_section
def test_the_gateway_shows_only_where_a_peer_is_beyond_it(demo, tenant):
    inner, outer = tenant.network(ipv6=False), tenant.network(ipv6=False)
    home, neighbour, remote = tenant.vms(
        home=(inner, 1, {"secured": True}), neighbour=(inner, 2), remote=(outer, 2)
    )
    tenant.router(inner, outer)
    gateway = tenant.api.get_subnet(inner.subnet_ids[0]).gateway_ip
    assert traffic.pings(home, remote.ip, seconds=120)
    with contextlib.closing(isolation.Policy(tenant, friends=[neighbour.ip])) as policy:
        policy.isolate(home, [*usual(), rule("out", "friends", "icmp")])
        assert resolves(home, neighbour.ip) and not resolves(home, gateway)
        policy.amend(friends=[remote.ip])
        assert not resolves(home, neighbour.ip) and resolves(home, gateway)
        traffic.transfer(home, remote, port=ASKED_TCP)
        traffic.transfer(remote, home, port=SERVED_TCP)
        assert not traffic.pings(home, gateway, seconds=1)
        # A router's errors about an allowed connection come through.
        said = home.vm.run(["ping", "-c1", f"-W{2 * SLOWNESS}", "-t1", remote.ip])
        assert "Time to live exceeded" in said.stdout


@pytest.mark.cross_section
def test_dhcp_needs_no_rule(lab, tenant, town, policy, alerts):
    port = tenant.port(town.net, secured=True)
    contract = policy.isolate(port, [], terms={"wait": False})
    vm = lab.create_vm("leaseholder", port.id, node=1, dhcp=True, wait=False)
    tenant.undo.callback(vm.delete)
    policy.tenant.wait(contract)
    vm.request_lease()
    assert next(ip for ip in vm.ips if "." in ip) in vm.check(["ip", "address"])
    quiet()
    assert not alerts(port_id=port.id)


@pytest.mark.cross_section
def test_denials_are_alerts_and_all_are_counted(demo, town, policy, alerts):
    bare, friend, other = town.bare, town.rogue_far, town.far
    contract = policy.isolate(bare, usual())
    bare.send(udp(bare, other, ASKED_UDP), isolation.who_has(bare, other.ip))
    bare.send(udp(bare, friend, ASKED_UDP, src="02:00:00:00:aa:03"))
    other.send(segment(other, bare, 40000, SERVED_TCP))

    def told():
        assert {
            (a.rule, a.verdict, a.src_service, a.dst_service, a.protocol, a.dst_port)
            for a in alerts(port_id=bare.port_id)
        } >= {
            ("connection", "blocked", "home", "others", "udp", ASKED_UDP),
            ("discovery", "blocked", "home", "others", "arp", None),
            ("spoofing", "blocked", "home", "friends", "udp", ASKED_UDP),
            ("connection", "blocked", "others", "home", "tcp", SERVED_TCP),
        }

    eventually(told)
    scan = [segment(bare, friend, 40000, port) for port in range(1, 1501)]
    for at in range(0, 2 * len(scan), 20):
        bare.send(*(scan * 2)[at : at + 20])
        time.sleep(0.01 * SLOWNESS)

    def counted():
        stats, found = demo.client.flowtap_stats(contract), alerts(port_id=bare.port_id)
        denied = sum(side["dropped"]["denied"] for side in stats.values())
        # The userspace switch may lose a few before it has looked at them.
        assert denied > 2 * len(scan) * 0.9
        assert abs(sum(alert.count for alert in found) - denied) <= ALERTS
        assert len(found) <= ALERTS + 1

    eventually(counted)


@pytest.mark.cross_section
def test_audit_mode_logs_and_passes_and_all_feeds_the_graph(demo, town, policy, alerts):
    web, friend, other = town.web, town.near, town.far
    with connection(other, web, OTHER_TCP) as older:
        contract = policy.isolate(web, usual(), mode="audit")
        assert carries(*older[::-1]) and carries(*older)
    traffic.transfer(friend, web, port=SERVED_TCP)
    traffic.transfer(web, other, other.ip6, port=ASKED_TCP)
    assert isolation.exchanges(web, other, OTHER_UDP, other.ip)
    web.send(segment(web, other, 40000, OTHER_TCP + 7))

    def told():
        links = demo.client.links(port_id=web.port_id)
        assert {
            (k.src_ip, k.dst_ip, k.protocol, k.dst_port, k.answered) for k in links
        } >= {
            (friend.ip, web.ip, "tcp", SERVED_TCP, True),
            (other.ip, web.ip, "tcp", OTHER_TCP, True),
            (web.ip6, other.ip6, "tcp", ASKED_TCP, True),
            (web.ip, other.ip, "udp", OTHER_UDP, True),
            (web.ip, other.ip, "tcp", OTHER_TCP + 7, False),
        }
        found = alerts(rule="connection", dst_service="others")
        assert {(a.verdict, a.dst_port, a.count) for a in found} == {
            ("logged", port, 1) for port in (ASKED_TCP, OTHER_UDP, OTHER_TCP + 7)
        }
        assert demo.client.flowtap_stats(contract)["egress"]["logged"] >= 3

    eventually(told)


@pytest.mark.cross_section
def test_a_quarantine_overrides_all_but_copies(
    demo, town, policy, make_monitor, alerts
):
    bare, friend, responder = town.bare, town.rogue_far, town.rogue_near
    evidence = make_monitor(demo, town.local, mode="passive")
    isolated = policy.isolate(bare, usual())
    town.remote.hand_back()
    redirect = demo.redirect(bare, town.remote)
    port, client = demo.api.get_port(bare.port_id), demo.client
    with connection(friend, bare, SERVED_TCP) as open_one:
        town.remote.on_tagged = None
        demo.undo.callback(client.release, port.id)
        monitor = client.get_monitor(evidence.monitor_id)
        demo.wait(client.quarantine(port, [responder.ip], monitor))
        for contract in client.flowtaps(src_port_id=port.id, name="evidence"):
            demo.wait(contract)
        for contract in (isolated, redirect):
            demo.wait(contract, "DOWN", "quarantine")
        assert not carries(*open_one, 0.3) and not carries(*open_one[::-1], 0.3)
    traffic.transfer(responder, bare, port=22)
    ping = frames.ether(bare, responder) / frames.ip(bare, responder) / ICMP()
    with Trial() as trial:
        trial.send(friend, segment(friend, bare, 40000, 22), misses=[bare])
        trial.send(bare, segment(bare, responder, 22, 80), [town.local], [responder])
        trial.send(bare, ping / frames.token(), [town.local], [responder])
        trial.send(
            bare, udp(bare, friend, ASKED_UDP), [town.local], [friend, town.remote]
        )
    assert holds(lambda: any("quarantine" in alert.detail for alert in alerts()))

    assert len(client.release(port.id)) == 2
    town.remote.hand_back()
    for contract in (isolated, redirect):
        demo.wait(contract)
    traffic.transfer(bare, friend, port=ASKED_TCP)
    check(responder, segment(responder, bare, 40000, 22), misses=[bare])


def test_it_holds_through_restarts_and_a_migration(lab, tenant, town):
    friend, stranger = town.rogue_far, town.rogue_near
    (vm,) = tenant.vms(rover=(town.net, 1))
    scenarios.introduce(vm, [friend, stranger])
    with contextlib.closing(isolation.Policy(tenant, friends=[friend.ip])) as policy:
        contract = policy.isolate(vm, usual())
        with (
            connection(friend, vm, SERVED_TCP) as (client, server),
            traffic.nothing_passes(vm, stranger),
        ):
            lab.service("agent", 1).kill()
            lab.service("agent", 1).start()
            assert carries(server, client, 30)
            vm.vm.migrate(2)
            tenant.wait(contract)
            assert carries(server, client, 30) and carries(client, server)


@pytest.mark.parametrize("seed", range(3))
def test_the_switch_agrees_with_the_gates_judge(demo, town, seed):
    chance, home, peers = (
        random.Random(seed),
        town.bare,
        [town.rogue_near, town.rogue_far],
    )
    scenarios.introduce(home, peers)
    subnet = str(ipaddress.ip_network(f"{home.ip}/24", strict=False))
    pool = [*addresses(*peers), subnet, "::/0"]
    services = {name: chance.sample(pool, 2) for name in "abc"}
    ports = range(5000, 5012)

    def span():
        first, last = sorted(chance.choices(ports, k=2))
        return chance.choice([first, [first, last], None])

    connections = [
        rule(chance.choice(["in", "out"]), peer, chance.choice(["tcp", "udp"]), span())
        for peer in chance.choices([*"aabbcc", None], k=8)
    ]
    written = isolation.document(connections, services=services)
    demo.tap(home, None, action="isolate", rules=written)
    judge, verdicts = Connections(rules.parse(written)), set()
    with Trial() as trial:
        for sport in range(41000 + 200 * seed, 41120 + 200 * seed):
            way, version = chance.choice(list(rules.Direction)), chance.choice([4, 6])
            ends = [home, chance.choice(peers)][:: 1 if way == "out" else -1]
            protocol, port = chance.choice([6, 17]), chance.choice(ports)
            frame = (
                segment(*ends, sport, port, version=version)
                if protocol == 6
                else udp(*ends, port, sport, version=version)
            )
            src, dst = (end.ip if version == 4 else end.ip6 for end in ends)
            flow = FiveTuple(way, protocol, src, sport, dst, port)
            verdicts.add(passes := judge.allows(flow))
            outcome = "reaches" if passes else "misses"
            trial.send(ends[0], frame, note=str(flow), **{outcome: ends[1:]})
    assert verdicts == {True, False}
