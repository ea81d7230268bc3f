"""After each kind of change, a shard has the rules that a new pass would give it."""

import contextlib
import ipaddress

import msgspec
import pytest

from flowtap.client.api import Client
from flowtap.edge_sync import API_PATH, RULE, Answer, Call
from flowtap.model import limits
from tests.bench import clones
from tests.harness.isolation import document
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds


class Listener:
    """A shard with no wire, which reads all addresses only when it is told to."""

    def __init__(self, lab, edge, host):
        self._lab, self._call = lab, Call(edge.id, host)
        self.rules, self.subnets = {}, []

    def _ask(self):
        said = self._lab.neutron(
            "POST", f"/{API_PATH}", msgspec.to_builtins(self._call)
        )
        answer = msgspec.convert(said, Answer)
        self._call.session, self._call.done = answer.session, answer.changes
        if answer.subnets is not None:
            self.subnets = sorted(each.cidr for each in answer.subnets)
            self.foreign = {each.cidr: each.foreign for each in answer.subnets}
        for group in answer.groups:
            self.rules |= dict.fromkeys(
                group.addresses, (group.project_id, group.rules)
            )
        for address in answer.gone:
            self.rules.pop(address, None)
        return answer

    def follow(self):
        while self._ask().changes:
            pass
        return self.rules

    def start_over(self):
        self._call.session, self.rules = "", {}
        self.pages, self._call.after = 1, None
        while cursor := self._ask().cursor:
            self.pages, self._call.after = self.pages + 1, cursor
        self._call.after = None
        return self.rules


@pytest.fixture
def tenant(lab):
    with contextlib.closing(Tenant(lab)) as made:
        yield made


def changes(tenant, public, inside):
    """Yields the name of each change that it has made, or None if no rule changes."""
    api, admin, client, later = (
        tenant.api,
        tenant.admin,
        tenant.client,
        tenant.undo.callback,
    )

    def made(kind, *parents, **attrs):
        one = getattr(admin, f"create_{kind}")(
            *parents, project_id=tenant.project_id, **attrs
        )
        later(getattr(admin, f"delete_{kind}"), one)
        return one

    def port(network, *groups, **attrs):
        ids = [group.id for group in groups]
        return made("port", network_id=network.id, security_group_ids=ids, **attrs)

    def allow(group, number, **remote):
        return api.create_security_group_rule(
            security_group_id=group.id,
            direction="ingress",
            protocol="tcp",
            port_range_min=number,
            port_range_max=number,
            **remote,
        )

    def address_of(one):
        return one.fixed_ips[0]["ip_address"]

    listed = made("address_group", addresses=["192.0.2.0/28"])
    web, peers = made("security_group"), made("security_group")
    server, inner, virtual = port(inside, web), port(inside, web), port(inside)
    floating = made("ip", floating_network_id=public.id)
    yield "a floating IP"
    rule = allow(web, 80)
    api.update_ip(floating, port_id=server.id)
    yield "its association"
    allow(web, 22, remote_address_group_id=listed.id)
    yield "a rule"
    api.add_addresses_to_address_group(listed, ["192.0.2.99/32"])
    yield "an address group"
    allow(web, 25, remote_group_id=peers.id)
    yield None
    peer = port(inside, peers)
    yield "a remote group's new port"
    api.update_port(peer, allowed_address_pairs=[{"ip_address": "192.0.2.200"}])
    yield "its pair"
    api.delete_port(peer)
    yield "its deletion"

    shared = made("ip", floating_network_id=public.id)
    yield "another floating IP"
    forwarding = api.create_floating_ip_port_forwarding(
        shared,
        internal_port_id=inner.id,
        internal_ip_address=address_of(inner),
        internal_port=80,
        external_port=8080,
        protocol="tcp",
    )
    later(api.delete_floating_ip_port_forwarding, shared, forwarding)
    yield "a port forwarding"
    api.update_floating_ip_port_forwarding(shared, forwarding, internal_port=22)
    yield "its change"
    api.update_port(inner, security_group_ids=[])
    yield "its port's groups"

    made("ip", floating_network_id=public.id, port_id=virtual.id)
    yield "a virtual address"
    api.update_port(server, allowed_address_pairs=[{"ip_address": address_of(virtual)}])
    yield "its holder"
    api.delete_security_group_rule(rule)
    yield "the holder's rules"
    api.update_port(server, allowed_address_pairs=[])
    yield "the holder's leaving"
    (vm,) = tenant.vms(unsecured=(inside, 1))
    yield "a VM without port security"

    direct = port(public, web)
    yield "a port on the external network"
    wide = address_of(direct).rpartition(".")[0] + ".128/25"
    admin.update_port(direct, allowed_address_pairs=[{"ip_address": wide}])
    yield "its wide pair"
    allow(web, 443)
    yield "the pair's rules"
    admin.delete_port(direct)
    yield "its deletion"

    block = client.create_flowtap(
        src_port_id=server.id, action="block", flow="nw_src = 192.0.2.1"
    )
    yield "a block"
    client.delete_flowtap(block)
    yield "its deletion"
    api.update_ip(floating, port_id=vm.port_id)
    # The unsecured VM could answer for the unbound port already.
    yield None
    book = client.create_address_book(
        owner="edge", sets={"vm": [], "friends": ["192.0.2.1"]}
    )
    later(client.delete_address_book, book)
    connections = [{"direction": "in", "peer": "friends"}]
    rules = {"version": 1, "service": "vm", "connections": connections}
    wall = client.create_flowtap(
        src_port_id=vm.port_id, action="isolate", owner="edge", rules=rules
    )
    later(client.delete_flowtap, wall)
    tenant.wait(wall)
    yield "an isolation"
    client.update_address_book(book, sets={"friends": ["192.0.2.2"]})
    yield "its address book"
    many = [
        f"172.16.{n // 128}.{n % 128 * 2}" for n in range(limits.RULES_ADDRESSES + 1)
    ]
    client.update_address_book(book, sets={"friends": many})
    yield "more peers than one document can have"
    client.delete_flowtap(wall)
    api.delete_ip(floating)
    yield "a floating IP's deletion"


def test_every_change_reaches_a_shard_without_a_pass(lab, tenant):
    public = tenant.network(ipv6=False, is_router_external=True)
    inside = tenant.network(ipv6=False)
    tenant.router(inside, external=public)
    operator = Client(lab.connect("admin"))
    edge = operator.create_edge(network_id=public.id)
    tenant.undo.callback(operator.delete_edge, edge)
    following, fresh = Listener(lab, edge, "following"), Listener(lab, edge, "fresh")
    before = dict(following.start_over())
    for change in changes(tenant, public, inside):
        assert holds(lambda: following.follow() == fresh.start_over()), change
        assert (following.rules != before) == bool(change), change
        before = dict(following.rules)

    listed = [each.address for each in tenant.client.edge_addresses()]
    assert listed == sorted(before)
    for direction, wanted in (("asc", listed), ("desc", listed[::-1])):
        pages = tenant.client.edge_addresses(limit=2, sort_key="id", sort_dir=direction)
        assert [each.address for each in pages] == wanted


def test_a_routed_subnet_is_guarded_only_in_the_external_address_scope(lab, tenant):
    admin, later = tenant.admin, tenant.undo.callback
    scope = admin.create_address_scope(name="edge", ip_version=4)
    later(admin.delete_address_scope, scope)

    def subnet(cidr, scope_id, **attrs):
        pool = admin.create_subnet_pool(
            name="edge", prefixes=[cidr], address_scope_id=scope_id
        )
        later(admin.delete_subnet_pool, pool)
        network = admin.create_network(**attrs)
        later(admin.delete_network, network)
        return admin.create_subnet(
            network_id=network.id,
            ip_version=4,
            subnet_pool_id=pool.id,
            cidr=cidr,
            is_dhcp_enabled=False,
        )

    public = subnet("192.0.2.0/26", scope.id, is_router_external=True)
    routed, private = subnet("192.0.2.64/26", scope.id), subnet("192.0.2.128/26", None)
    router = admin.create_router(
        external_gateway_info={"network_id": public.network_id}
    )
    later(admin.delete_router, router)
    operator = Client(lab.connect("admin"))
    later(
        operator.delete_edge, edge := operator.create_edge(network_id=public.network_id)
    )
    listener = Listener(lab, edge, "listening")
    listener.start_over()
    assert listener.subnets == [public.cidr]
    assert listener.foreign == {public.cidr: ("192.0.2.0/31", "192.0.2.63/32")}
    with contextlib.ExitStack() as undo:
        for each in (routed, private):
            admin.add_interface_to_router(router, subnet=each.id)
            undo.callback(admin.remove_interface_from_router, router, subnet=each.id)
        listener.follow()
        assert listener.subnets == [public.cidr, routed.cidr]
    listener.follow()
    assert listener.subnets == [public.cidr]


@pytest.mark.slow
def test_a_large_remote_group_is_not_read_again_for_every_few_addresses(lab, tenant):
    public = tenant.admin.create_network(is_router_external=True)
    tenant.undo.callback(tenant.admin.delete_network, public)
    prefix = ipaddress.ip_network("100.80.0.0/20")
    tenant.admin.create_subnet(
        network_id=public.id, ip_version=4, cidr=str(prefix), is_dhcp_enabled=False
    )
    first, *others = map(str, list(prefix.hosts())[1:3001])
    model = tenant.admin.create_port(
        network_id=public.id, fixed_ips=[{"ip_address": first}]
    )
    tenant.undo.callback(clones.delete_all, lab, public.id)
    clones.tagged(lab, model.id, dict.fromkeys(others, "crowd"))
    operator = Client(lab.connect("admin"))
    edge = operator.create_edge(network_id=public.id)
    tenant.undo.callback(operator.delete_edge, edge)
    listener = Listener(lab, edge, "listening")
    assert listener.start_over().keys() == {first, *others}
    assert listener.pages == 7

    # The default group admits its own members.
    lab.sql(
        "INSERT INTO securitygroupportbindings SELECT id, %s FROM ports"
        " WHERE network_id = %s AND id != %s",
        [model.security_group_ids[0], public.id, model.id],
    )
    found = listener.start_over()
    assert found.keys() == {first, *others} and len(set(found.values())) == 1
    assert len(found[first][1]) >= 3000 * RULE.size
    assert listener.pages == 2

    ports = lab.sql("SELECT id FROM ports WHERE network_id = %s LIMIT 501", [public.id])
    shut = [
        {"src_port_id": id, "action": "isolate", "rules": document([])}
        for (id,) in ports
    ]
    for contract in operator.create_flowtaps(shut):
        tenant.undo.callback(operator.delete_flowtap, contract)
    assert listener.start_over() == found and listener.pages == 7
