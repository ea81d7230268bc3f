"""DNS names as peers, between dnsmasq and the C library's resolver."""

import contextlib
import itertools
import socket
import ssl
import subprocess
import time
import types

import dns.message
import dns.rcode
import dns.rrset
import pytest

from flowtap.lab import monitor
from flowtap.model.rules.leases import lifetime
from flowtap_agent.compile.features.lookups import PRESENCE
from tests.harness import frames, isolation, scenarios, traffic
from tests.harness.frames import udp
from tests.harness.guest import check
from tests.harness.isolation import ASKED_TCP, ASKED_UDP, OTHER_TCP, carries, rule
from tests.harness.monitors import Monitor
from tests.harness.tenant import Tenant
from tests.harness.waiting import SLOWNESS, eventually, holds

PAYING = [rule("out", "pay", "tcp", ASKED_TCP), rule("out", "pay", "udp", ASKED_UDP)]
NAMES = {"pay": ["api.example.com", "*.pay.example"]}
SECONDS = 10 * SLOWNESS


@pytest.fixture(scope="module")
def may_ask(_town):
    api, group = _town.tenant.api, _town.tenant.security_group
    asking = {"direction": "egress", "protocol": "udp", "security_group_id": group.id}
    asking |= {"port_range_min": 53, "port_range_max": 53}
    made = [
        api.create_security_group_rule(**asking, ethertype=family)
        for family in ("IPv4", "IPv6")
    ]
    traffic.until_it_passes(_town.web, _town.rogue_far, 53)
    yield
    for each in made:
        api.delete_security_group_rule(each)


@pytest.fixture
def internet(may_ask, town, demo):
    """A resolver, the server that its names lead to, and a stranger."""
    resolver, api, other = town.rogue_far, town.far, town.near
    records = {"api.example.com": api, "edge.test": api, "other.test": other}
    argv = ["dnsmasq", "--no-daemon", "--no-resolv", "--no-hosts", "--conf-file="]
    argv += [f"--host-record={name},{to.ip},{to.ip6},1" for name, to in records.items()]
    argv += ["--cname=eu.pay.example,edge.test", "--local=/#/"]
    process = resolver.vm.popen(argv, stderr=subprocess.PIPE)
    assert process.stderr.readline()
    seq = max((alert.seq for alert in demo.client.alerts()), default=0)
    with contextlib.closing(isolation.Policy(demo, pay=[])) as policy:

        def isolate(guest, connections=PAYING, *args, **more):
            scenarios.introduce(guest, [resolver, api, other])
            more = {"resolvers": isolation.addresses(resolver), "names": NAMES} | more
            return policy.isolate(guest, connections, *args, **more)

        yield types.SimpleNamespace(
            resolver=resolver,
            api=api,
            other=other,
            isolate=isolate,
            alerts=lambda **by: list(demo.client.alerts(since_seq=seq, **by)),
        )
    process.kill()
    process.wait()
    for alert in demo.client.alerts():
        demo.client.delete_alert(alert)


def getent(guest, resolver, name, options=""):
    """The addresses that the C library finds."""
    script = f"""
        printf 'nameserver {resolver}\\noptions attempts:1 {options}\\n' > /run/resolv
        mount --bind /run/resolv /etc/resolv.conf && timeout 20 getent ahosts {name}."""
    script = "mount -t tmpfs none /run" + script
    said = guest.vm.run(["unshare", "--mount", "sh", "-c", script])
    assert not said.stderr
    return {line.split()[0] for line in said.stdout.splitlines()}


def ask(guest, resolver, name):
    with guest.vm.socket(socket.AF_INET, socket.SOCK_DGRAM) as asking:
        asking.settimeout(SECONDS)
        asking.sendto(dns.message.make_query(name, "A").to_wire(), (resolver.ip, 53))
        return dns.message.from_wire(asking.recv(4096))


def assert_shut(guest, server, port=ASKED_TCP):
    check(guest, isolation.segment(guest, server, 40000, port), misses=[server])


@pytest.mark.cross_section
def test_an_answer_opens_the_way_to_its_addresses_alone(demo, internet, source):
    resolver, api, other = internet.resolver, internet.api, internet.other
    internet.isolate(source)
    assert_shut(source, api)
    assert not isolation.resolves(source, api.ip)
    for name, server in (("other.test", other), ("eu.pay.example", api)):
        assert getent(source, resolver.ip, name) == {server.ip, server.ip6}
    source.vm.check(["ip", "neigh", "flush", "all"])
    for address in (api.ip, api.ip6):
        traffic.transfer(source, api, address, port=ASKED_TCP)
        assert isolation.exchanges(source, api, ASKED_UDP, address)
    assert_shut(source, other)
    assert_shut(source, api, OTHER_TCP)
    assert_shut(api, source)

    def named():
        links = demo.client.links(port_id=source.port_id, dst_ip=api.ip6)
        assert {link.dst_service for link in links if link.dst_port} == {"pay"}

    eventually(named)


def test_an_address_is_not_named_after_a_service_that_has_lost_its_names(
    demo, internet, town
):
    web, api = town.web, internet.api
    contract = internet.isolate(web)
    ask(web, internet.resolver, "api.example.com")

    def service_in_an_alert():
        assert_shut(web, api, port := next(ports))
        found = holds(lambda: [a for a in internet.alerts() if a.dst_port == port])
        return found[0].dst_service

    ports = itertools.count(OTHER_TCP + 100)
    assert holds(lambda: service_in_an_alert() == "pay")
    demo.wait(demo.client.update_flowtap(contract, rules=isolation.document([])))
    assert service_in_an_alert() == ""


@pytest.mark.cross_section
@pytest.mark.parametrize("options", ["", "use-vc"], ids=["udp", "tcp"])
def test_a_limit_refuses_other_names_at_once(town, internet, options):
    web, resolver, api = town.web, internet.resolver, internet.api
    internet.isolate(web, lookups=["edge.test"])
    for address in (resolver.ip, resolver.ip6):
        assert not getent(web, address, "other.test", options)
        assert getent(web, address, "api.example.com", options) == {api.ip, api.ip6}
    traffic.transfer(web, api, port=ASKED_TCP)
    assert ask(web, resolver, "other.test").rcode() == dns.rcode.NXDOMAIN
    assert ask(web, resolver, "edge.test").answer

    def told():
        found = internet.alerts(rule="lookup")
        assert {(a.request, a.verdict) for a in found} == {("other.test", "blocked")}

    eventually(told)


def test_fragments_and_forgeries_get_nowhere(town, internet):
    bare, resolver, forger = town.bare, internet.resolver, town.rogue_near
    internet.isolate(bare, lookups=["edge.test"])
    question = dns.message.make_query("other.test", "A", use_edns=True, pad=128)
    whole = frames.ip(bare, resolver) / frames.UDP(dport=53) / question.to_wire()
    for piece in whole.fragment(64):
        check(bare, bytes(frames.ether(bare, resolver) / piece), misses=[resolver])
    lie = dns.message.make_response(dns.message.make_query("api.example.com", "A"))
    lie.answer.append(dns.rrset.from_text("api.example.com.", 99, 1, 1, forger.ip))
    forged = frames.ip(resolver, bare) / frames.UDP(sport=53) / lie.to_wire()
    check(forger, bytes(frames.ether(forger, bare) / forged), misses=[bare])
    assert_shut(bare, forger)


def test_an_audit_answers_everything_and_tells(town, internet):
    web = town.web
    internet.isolate(web, lookups=["edge.test"], mode="audit")
    for name in ("api.example.com", "other.test"):
        assert ask(web, internet.resolver, name).answer
    traffic.transfer(web, internet.api, port=ASKED_TCP)
    assert holds(lambda: internet.alerts(rule="lookup", verdict="logged"))
    assert not internet.alerts(rule="connection")


@pytest.mark.slow
def test_an_address_expires_but_its_connections_go_on(town, internet):
    web, api = town.web, internet.api
    internet.isolate(web)
    ask(web, internet.resolver, "api.example.com")
    with isolation.connection(web, api, ASKED_TCP) as ends:
        for _ in range(lifetime(1) // 5 + 1):
            check(web, udp(web, api, ASKED_UDP, 5500), [api])
            time.sleep(5)
        assert_shut(web, api)
        check(web, udp(web, api, ASKED_UDP, 5501), misses=[api])
        check(web, udp(web, api, ASKED_UDP, 5500), [api])
        assert carries(*ends) and carries(*ends[::-1])


@pytest.mark.slow
def test_leases_outlast_the_agent_and_a_migration(lab, tenant, town, internet):
    (vm,) = tenant.vms(rover=(town.net, 1))
    resolver, api = internet.resolver, internet.api
    contract = internet.isolate(vm)
    ask(vm, resolver, "api.example.com")
    with isolation.connection(vm, api, ASKED_TCP) as (client, server):
        stored = "SELECT 1 FROM flowtap_leases WHERE port_id = %s"
        assert holds(lambda: lab.sql(stored, [vm.port_id]))
        lab.service("agent", 1).kill()
        time.sleep(PRESENCE.seconds + 2)
        assert ask(vm, resolver, "other.test").answer
        lab.service("agent", 1).start()
        town.tenant.edit(contract, description="restarted", order=7)
        assert carries(server, client, 30)
        vm.vm.migrate(2)
        tenant.wait(contract)
        assert carries(server, client, 30) and carries(client, server)


@pytest.fixture(scope="module")
def gate(lab):
    with contextlib.closing(Tenant(lab, "admin")) as provider:
        (member,) = provider.vms(member=(provider.network(ipv6=False), 2))
        member.close()
        with contextlib.closing(Monitor(provider, shared=True)) as shared:
            shared.daemon = monitor.start(lab, member.vm, shared.monitor_id, "none")
            shared.members["daemon"] = shared.daemon.member_id
            yield shared
            shared.daemon.remove()


def hello(guest, server, name):
    """Whether the server gets a ClientHello for that name."""
    with isolation.connection(guest, server, ASKED_TCP) as (client, served):
        outgoing = ssl.MemoryBIO()
        tls = ssl.create_default_context().wrap_bio(
            ssl.MemoryBIO(), outgoing, False, name
        )
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
        client.sendall(outgoing.read())
        with contextlib.suppress(ConnectionResetError):
            return name.encode() in served.recv(4096)
        return False


@pytest.mark.parametrize("offload", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_monitor_reads_a_named_peer_also_after_its_restart(
    town, internet, gate, offload
):
    web, resolver, api = town.web, internet.resolver, internet.api
    scope = {"direction": "out", "peer": "pay", "port": ASKED_TCP, "protocol": "tls"}
    internet.isolate(
        *(web, PAYING, gate, {"action": "redirect", "offload": offload}),
        speaks=[scope],
        requests=[scope | {"action": "connect", "target": "api.example.com"}],
        lookups=["edge.test"],
    )
    assert_shut(web, api)
    assert ask(web, resolver, "other.test").rcode() == dns.rcode.NXDOMAIN
    assert not getent(web, resolver.ip6, "other.test", "use-vc")
    assert getent(web, resolver.ip, "api.example.com", "use-vc")
    assert hello(web, api, "api.example.com") and not hello(web, api, "evil.test")
    assert holds(lambda: internet.alerts(rule="request", dst_service="pay"))
    ask(web, resolver, "api.example.com")
    gate.daemon.kill()
    gate.daemon.start()

    def works():
        with contextlib.suppress(OSError):
            return hello(web, api, "api.example.com")

    assert holds(works, lifetime(1) - 10, pause=0.5)
