"""The edge in front of real Neutron, with traffic through BIRD and three shards."""

import contextlib
import json
import random
import socket
import threading

import pytest
from openstack import exceptions

from flowtap.client.api import Client
from flowtap.lab.edge import plan, services
from flowtap.model.edge import shard_of
from tests.harness.edge_probes import Probe, Prober, set_mode
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually, holds

CLIENT, STRANGER = plan.CLIENT[4], plan.STRANGER[4]


@pytest.fixture(scope="module")
def prober(border):
    with contextlib.closing(Prober(border)) as made:
        yield made


def allow(api, group, protocol, first=None, last=None, **more):
    return api.create_security_group_rule(
        security_group_id=group.id,
        direction="ingress",
        protocol=protocol,
        port_range_min=first,
        port_range_max=last or first,
        **more,
    )


def new_group(tenant):
    group = tenant.api.create_security_group(name="edge")
    tenant.undo.callback(tenant.api.delete_security_group, group)
    return group


def plug(tenant, network, *groups, **attrs):
    port = tenant.api.create_port(
        network_id=network.id, security_group_ids=[g.id for g in groups], **attrs
    )
    tenant.undo.callback(tenant.admin.delete_port, port)
    vm = tenant.lab.create_vm(f"edge-{port.id[:6]}", port.id, 2)
    tenant.undo.callback(vm.delete)
    return tenant.adopt(vm, vm.name, vm.mac, vm.ips, network.mtu, port.id)


@pytest.fixture(scope="module")
def _web(border, prober):
    tenant = border.tenant
    group = new_group(tenant)
    allow(tenant.api, group, "tcp", 80)
    allow(tenant.api, group, "udp", 53)
    guest = plug(tenant, border.inside, group)
    guest.group, guest.public = group, tenant.floating_ip(border.public, guest)
    probe = Probe(guest.public, "tcp", 80)
    assert holds(lambda: prober.send([probe], guest)[1])
    return guest


@pytest.fixture
def web(border, _web):
    """A VM with a floating IP, open on TCP 80 and UDP 53, behind an enforcing edge."""
    set_mode(border, "enforce")
    return _web


@pytest.fixture
def tenant(border):
    """The same project, for what one test makes."""
    own = Tenant(border.lab)
    yield own
    own.close()


def comes_to_pass(prober, yes=(), no=()):
    def check():
        assert prober.passing(*yes, *no) == set(yes)

    eventually(check, pause=0)


def openstack(border, *words, user="admin", status=0):
    done = border.lab.run(["openstack", "flowtap", "edge", *words], user)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_it_passes_exactly_what_neutron_delivers(border, prober, tenant):
    api, dice = tenant.api, random.Random(22)
    sources = [f"198.51.100.{n}" for n in (2, 66, 130, 200)]
    ports = [22, 80, 81, 443, 8000, 8001, 8002]
    listed = api.create_address_group(
        addresses=[f"{sources[1]}/32", "198.51.100.192/27"]
    )
    tenant.undo.callback(api.delete_address_group, listed)
    groups = [new_group(tenant) for _ in range(3)]
    for group in groups:
        for _ in range(6):
            remote = dice.choice(
                [
                    {},
                    {"remote_ip_prefix": f"{dice.choice(sources)}/32"},
                    {"remote_ip_prefix": "198.51.100.128/25"},
                    {"remote_address_group_id": listed.id},
                    {"remote_group_id": groups[0].id},
                ]
            )
            protocol = dice.choice(["tcp", "tcp", "udp", "17", "icmp"])
            span = () if protocol == "icmp" else sorted(dice.choices(ports, k=2))
            with contextlib.suppress(exceptions.ConflictException):
                allow(api, group, protocol, *span, **remote)
    allow(api, groups[2], "tcp", 80, ether_type="IPv6", remote_ip_prefix=plan.CLIENT[6])
    allow(api, groups[2], "icmp", ether_type="IPv6")

    virtual = tenant.port(border.inside, secured=True)
    pairs = [{"ip_address": virtual.fixed_ips[0]["ip_address"]}]
    one = plug(tenant, border.inside, *groups[:2])
    holder = plug(tenant, border.inside, groups[1], allowed_address_pairs=pairs)
    holder.vm.check(["ip", "address", "add", pairs[0]["ip_address"], "dev", "eth0"])
    hidden = plug(tenant, border.inside, *groups)
    (bare,) = tenant.vms(bare=(border.inside, 1))
    operator = Tenant(border.lab, "admin")
    tenant.undo.callback(operator.close)
    direct = plug(operator, border.public, groups[2], project_id=tenant.project_id)
    virtual.port_id = virtual.id
    addresses = [tenant.floating_ip(border.public, each) for each in (one, bare)]
    shared = api.create_ip(floating_network_id=border.public.id)
    tenant.undo.callback(api.delete_ip, shared)
    for outer, inner, protocol in (
        (8000, 22, "tcp"),
        (8001, 81, "tcp"),
        (80, 443, "udp"),
    ):
        forwarding = api.create_floating_ip_port_forwarding(
            shared,
            internal_port_id=hidden.port_id,
            internal_ip_address=hidden.ip,
            internal_port=inner,
            external_port=outer,
            protocol=protocol,
        )
        tenant.undo.callback(api.delete_floating_ip_port_forwarding, shared, forwarding)
    addresses += [
        shared.floating_ip_address,
        direct.ip,
        tenant.free_address(border.public),
    ]
    kinds = [("icmp", 0), *((p, n) for p in ("tcp", "udp") for n in ports)]
    probes = [
        Probe(ip, *kind, source)
        for ip in addresses
        for kind in kinds
        for source in sources
    ]
    probes += [
        Probe(direct.ip6, *kind, each[6])
        for kind in kinds
        for each in (plan.CLIENT, plan.STRANGER)
    ]

    def agree(probes, *guests):
        set_mode(border, "audit")
        passed, delivered = prober.send(probes, *guests)
        set_mode(border, "enforce")
        for seen in prober.send(probes, *guests):
            assert seen == delivered, (
                sorted(seen - delivered),
                sorted(delivered - seen),
            )
        assert delivered < passed
        return delivered

    def with_all():
        delivered = agree(probes, one, bare, hidden, direct)
        assert {p.address for p in delivered} == {*addresses[:-1], direct.ip6}

    eventually(with_all)

    # With no unsecured port beside it, a virtual address has only its holder's rules.
    tenant.api.update_port(bare.port_id, is_port_security_enabled=True)
    floating = tenant.floating_ip(border.public, virtual)
    probes = [Probe(floating, *kind, source) for kind in kinds for source in sources]

    def with_the_holder():
        assert agree(probes, holder)

    eventually(with_the_holder)


def test_replies_fragments_and_errors_reach_a_vm(border, web):
    internet = border.frontier.internet
    # OVN does not cut fragments smaller for its tunnels.
    route = web.public, "via", plan.UPLINK[4].partition("/")[0], "mtu", "1300"
    internet.check(["ip", "route", "replace", *route])
    with contextlib.ExitStack() as stack:
        server, client = (
            stack.enter_context(each.socket(type=socket.SOCK_DGRAM))
            for each in (internet, web.vm)
        )
        server.bind((STRANGER, 7777))
        client.connect((STRANGER, 7777))
        for each in (server, client):
            each.settimeout(30)
        client.send(b"?")
        server.sendto(bytes(4000), server.recvfrom(10)[1])
        assert len(client.recv(5000)) == 4000
        server.close()
        client.send(b"?")
        with pytest.raises(ConnectionRefusedError):
            client.recv(10)
    web.vm.check(["busybox", "ping", "-c1", "-W30", STRANGER])


def test_changes_of_groups_are_followed(border, prober, web, tenant):
    api = tenant.api
    ssh = Probe(web.public, "tcp", 22)
    strange = ssh._replace(source=STRANGER)
    listed = api.create_address_group(addresses=[f"{CLIENT}/32"])
    tenant.undo.callback(api.delete_address_group, listed)
    extra = new_group(tenant)
    rule = allow(api, extra, "tcp", 22, remote_address_group_id=listed.id)
    api.update_port(web.port_id, security_group_ids=[web.group.id, extra.id])
    tenant.undo.callback(
        api.update_port, web.port_id, security_group_ids=[web.group.id]
    )
    comes_to_pass(prober, [ssh], [strange])
    api.add_addresses_to_address_group(listed, [f"{STRANGER}/32"])
    comes_to_pass(prober, [ssh, strange])
    api.delete_security_group_rule(rule)
    comes_to_pass(prober, no=[ssh, strange])


def test_a_routed_ipv6_subnet_is_guarded(border, prober, tenant):
    pool = tenant.admin.create_subnet_pool(
        name="edge",
        prefixes=["2001:db8:f::/48"],
        default_prefix_length=64,
        is_shared=True,
    )
    tenant.undo.callback(tenant.admin.delete_subnet_pool, pool)
    network = tenant.network(ipv6=False)
    subnet = tenant.api.create_subnet(
        network_id=network.id,
        ip_version=6,
        subnet_pool_id=pool.id,
        is_dhcp_enabled=False,
    )
    group = new_group(tenant)
    allow(tenant.api, group, "tcp", 80, ether_type="IPv6")
    guest = plug(tenant, network, group)
    tenant.api.add_interface_to_router(border.router, subnet=subnet.id)
    tenant.undo.callback(
        tenant.api.remove_interface_from_router, border.router, subnet=subnet.id
    )
    _, hop = (
        ip["ip_address"]
        for ip in sorted(
            border.router.external_gateway_info["external_fixed_ips"],
            key=lambda ip: ":" in ip["ip_address"],
        )
    )
    border.frontier.hosts[plan.GATEWAY].check(
        ["ip", "route", "replace", subnet.cidr, "via", hop]
    )
    set_mode(border, "enforce")
    probes = [
        Probe(ip, "tcp", n) for ip in (guest.ip6, "2001:db8:f::dead") for n in (80, 81)
    ]

    def check():
        assert prober.send(probes, guest) == ({probes[0]}, {probes[0]})

    eventually(check)


def test_a_gateway_takes_only_pings_and_an_isolation_narrows(
    border, prober, web, tenant
):
    gateway = border.router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
    comes_to_pass(prober, [Probe(gateway, "icmp")], [Probe(gateway, "tcp", 22)])
    rules = {
        "version": 1,
        "service": "web",
        "services": {"friends": [CLIENT]},
        "connections": [{"direction": "in", "peer": "friends", "protocol": "tcp"}],
    }
    http = Probe(web.public, "tcp", 80)
    others = [http._replace(source=STRANGER), Probe(web.public, "udp", 53)]
    wall = tenant.client.create_flowtap(
        src_port_id=web.port_id, action="isolate", rules=rules
    )
    tenant.undo.callback(tenant.client.delete_flowtap, wall)
    comes_to_pass(prober, [http], others)
    tenant.client.update_flowtap(wall, rules=rules | {"mode": "audit"})
    comes_to_pass(prober, [http, *others])


def test_a_policy_shuts_a_source_out(border, prober, web, tenant, tmp_path):
    policy, http = tmp_path / "shut.dl", Probe(web.public, "tcp", 80)
    strange = http._replace(source=STRANGER)
    policy.write_text(
        f'execute[flowtap:edge_block("{web.port_id}", "198.51.100.64/26")]\n'
    )
    done = border.lab.run(["ftc", "apply", "--wait", policy], "demo")
    tenant.undo.callback(
        tenant.client.delete_flowtap,
        block := next(tenant.client.flowtaps(action="block")),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    # ACTIVE is true at once.
    assert block.status == "ACTIVE"
    assert prober.passing(http, strange) == {http}
    said = openstack(
        border, "trace", web.public, "--source", STRANGER, "--port", "80", user="demo"
    )
    assert f"block any from 198.51.100.64/26 (contract {block.id})" in said

    border.operator.update_edge(border.edge, mode="audit")
    assert "only audits" in tenant.client.get_flowtap(block).status_detail
    set_mode(border, "enforce")
    tenant.wait(block)
    tenant.edit(block, flow=f"nw_src = {CLIENT}")
    assert prober.passing(http, strange) == {strange}
    tenant.client.delete_flowtap(block)
    comes_to_pass(prober, [http, strange])

    hidden = {"src_port_id": tenant.port(border.inside).id, "action": "block"}
    idle = tenant.client.create_flowtap(flow=f"nw_src = {CLIENT}", **hidden)
    tenant.wait(idle, "DOWN", "no public address")
    for flow in ("", "tcp", f"nw_src = {CLIENT}; udp"):
        with pytest.raises(
            exceptions.BadRequestException, match="only source addresses"
        ):
            tenant.client.create_flowtap(flow=flow, **hidden)


def test_only_its_owner_sees_an_addresss_rules_and_drops(border, prober, web):
    client = border.tenant.client
    before = eventually(lambda: client.get_edge_address(web.public)).denied
    assert not prober.passing(
        *(Probe(web.public, "tcp", 3389, f"198.51.100.{n}") for n in (7, 8))
    )

    def counted():
        found = client.get_edge_address(web.public)
        assert found.denied >= before + 2
        assert {
            "source": "198.51.100.7",
            "protocol": "tcp",
            "ports": "3389",
        } in found.denials

    eventually(counted)
    shown = json.loads(
        openstack(
            border, "address", "show", web.public, "-f", "json", user="demo-reader"
        )
    )
    assert {(r["protocol"], r["ports"]) for r in shown["rules"]} == {
        ("tcp", "80"),
        ("udp", "53"),
    }
    assert web.public in {each.address for each in client.edge_addresses()}
    assert client.get_edge_address(
        web.public, source=CLIENT, protocol=6, port=81
    ).trace == {
        "verdict": "denied",
        "rule": None,
    }
    stranger = Client(border.lab.connect("alt-demo"))
    for query in (
        {},
        {"address": web.public},
        {"project_id": border.tenant.project_id},
    ):
        assert web.public not in {
            each.address for each in stranger.edge_addresses(**query)
        }
    assert not [*client.edges(), *client.shards()]
    for path in ("flowtap-edge-calls", f"flowtap-edges/{border.edge.id}/export"):
        assert (
            client.connection.network.post(f"/{path}", json={"count": 1}).status_code
            == 403
        )


def test_bad_requests_and_bad_configuration_change_nothing(
    border, prober, web, tmp_path
):
    operator, shard = border.operator, border.lab.service("edge1")
    for network, words in (
        (border.public, "has an edge already"),
        (border.inside, "not an external"),
    ):
        with pytest.raises(exceptions.HttpException, match=words):
            operator.create_edge(network_id=network.id)
    with pytest.raises(exceptions.ConflictException, match="is running"):
        operator.delete_shard(operator.find_shard("edge1"))

    for name in plan.SHARDS:
        border.lab.service(name).stop()
    good, bad = border.lab.files.config("edge1"), tmp_path / "bad.conf"
    bad.write_text("[edge]\nflows = many\n")
    for outside, inside, config, words in (
        (
            "inside",
            "outside",
            good,
            "outside device has the XDP program",
        ),
        ("eth9", "inside", good, "there is no device 'eth9'"),
        ("outside", "inside", bad, "flows"),
        ("outside", "inside", tmp_path / "none.conf", "none.conf"),
    ):
        devices = "--outside", outside, "--inside", inside
        done = shard.host.run(
            ["flowtap-edge", "run", *devices, "--config-file", config]
        )
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert words in done.stderr
    try:
        assert prober.passing(*(Probe(web.public, "tcp", n) for n in (80, 81))) == {
            Probe(web.public, "tcp", 80)
        }
    finally:
        for name in plan.SHARDS:
            border.lab.service(name).start()


@contextlib.contextmanager
def push_line(border, web):
    """The VM opens a connection. Yields a check that the far end can still push."""
    with border.frontier.internet.socket() as listener, web.vm.socket() as near:
        listener.bind((STRANGER, 0))
        listener.listen()
        for each in (listener, near):
            each.settimeout(60)
        near.connect(listener.getsockname())
        with listener.accept()[0] as far:

            def push():
                far.sendall(b"!")
                assert near.recv(1) == b"!"

            push()
            yield push


def test_connections_outlast_a_restart_a_drain_and_a_failure(border, web):
    frontier, operator = border.frontier, border.operator
    owner = shard_of(border.tenant.project_id, plan.SHARDS)
    shard = border.lab.service(owner)

    def has_moved():
        there, back = frontier.shards_for(web.public)
        return there == back and there not in (owner, None)

    def is_home():
        return frontier.shards_for(web.public) == (owner, owner)

    def doubted():
        url = f"http://127.0.0.1:{plan.METRICS_PORT}/metrics"
        lines = shard.host.check(["busybox", "wget", "-qO-", url]).splitlines()
        return next(line for line in lines if '"doubted"' in line)

    assert holds(is_home)
    with push_line(border, web) as push:
        before = doubted()
        shard.kill()
        push()
        shard.start()
        push()
        assert doubted() == before

        openstack(border, "shard", "drain", owner)
        assert holds(has_moved)
        push()
        others = [operator.find_shard(name) for name in plan.SHARDS if name != owner]
        operator.drain_shard(others[0])
        with pytest.raises(exceptions.ConflictException, match="last working shard"):
            operator.drain_shard(others[1])
        for each in operator.shards():
            operator.drain_shard(each, False)
        assert holds(is_home)
        push()

        # The links stay up and BGP goes on, so only BFD can tell.
        shard.kill()
        shard.host.check(["flowtap-edge", "remove", *services.wire_arguments(shard)])
        try:
            assert holds(has_moved)
            push()
        finally:
            shard.start()
        assert holds(is_home)
        push()


def test_each_projects_traffic_crosses_its_own_shard(border, prober):
    admin, addresses = border.tenant.admin, {}
    set_mode(border, "enforce")
    with contextlib.ExitStack() as undo:
        for name in plan.SHARDS:
            project = next(
                p for p in map(str, range(99)) if shard_of(p, plan.SHARDS) == name
            )
            port = admin.create_port(
                network_id=border.public.id,
                project_id=project,
                is_port_security_enabled=False,
            )
            undo.callback(admin.delete_port, port)
            addresses[name] = [each["ip_address"] for each in port.fixed_ips]
        homes = {ip: (name, name) for name, some in addresses.items() for ip in some}
        assert holds(
            lambda: {ip: border.frontier.shards_for(ip) for ip in homes} == homes
        )

        def admitted():
            return {
                each.host: each.packets["admitted"] for each in border.operator.shards()
            }

        before = admitted()
        wanted = {name: 50 * number for name, number in plan.SHARDS.items()}
        prober.passing(
            *(
                Probe(addresses[s][0], "udp", n + 1)
                for s in wanted
                for n in range(wanted[s])
            )
        )
        assert holds(
            lambda: all(admitted()[s] >= before[s] + wanted[s] for s in wanted),
            pause=0.5,
        )


def test_the_heaviest_rule_bypasses_the_shards(border, prober, web):
    router, stop = border.frontier.hosts[plan.ROUTER], threading.Event()

    def flood():
        with border.frontier.internet.socket(type=socket.SOCK_DGRAM) as sender:
            while not stop.wait(0.002):
                sender.sendto(b"?", (web.public, 53))

    def bypassed():
        return int(
            router.check(
                ["cat", f"/sys/class/net/wire{plan.BYPASS}/statistics/tx_packets"]
            )
        )

    def heaviest():
        rules = border.operator.export_edge(border.edge, 1)
        assert [(r["address"], r["protocol"], r["port_range_min"]) for r in rules] == [
            (web.public, 17, 53)
        ]

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        eventually(heaviest)
        text = openstack(
            border, "export", "--count", "1", "--nftables", str(plan.BYPASS)
        )
    finally:
        stop.set()
        thread.join()
    assert router.run(["nft", "-f", "-"], input=text).stderr == ""
    open_ = [Probe(web.public, "udp", 53, f"198.51.100.{n}") for n in range(10, 40)]
    shut = [each._replace(protocol="tcp") for each in open_]

    def only_the_rules_packets_bypass():
        before = bypassed()
        assert prober.send([*open_, *shut], web) == (set(open_), set(open_))
        assert len(open_) <= bypassed() - before < 2 * len(open_)

    try:
        eventually(only_the_rules_packets_bypass)
    finally:
        router.check(["nft", "delete table inet flowtap_edge"])


@pytest.mark.slow
def test_without_neutron_it_fails_as_told_and_without_its_edge_it_passes_all(
    border, prober, web
):
    lab, operator = border.lab, border.operator
    shut, api = Probe(web.public, "tcp", 81), lab.service("neutron-api")
    for failure_mode, passing in (("closed", set()), ("open", {shut})):
        operator.update_edge(border.edge, failure_mode=failure_mode)
        set_mode(border, "audit")
        set_mode(border, "enforce")
        api.stop()
        try:
            assert holds(lambda: prober.passing(shut), seconds=40) == passing
        finally:
            api.start()
        comes_to_pass(prober, no=[shut])

    operator.update_edge(border.edge, failure_mode="closed")
    openstack(border, "delete", plan.NETWORK)
    comes_to_pass(prober, [shut])
    words = "--network", plan.NETWORK, "--mode", "enforce", "--wait"
    openstack(border, "create", plan.NETWORK, *words)
    border.edge = operator.find_edge()
    comes_to_pass(prober, no=[shut])
    assert holds(lambda: openstack(border, "shard", "list").count("ACTIVE") == 3)
