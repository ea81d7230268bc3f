"""A policy sees and changes one project, whoever's token fetches it."""

import pytest

from ftc.cloud import inventory, listing
from ftc.language import schema
from ftc.scope import Scope

pytestmark = pytest.mark.slow

RULE = """
execute[flowtap:tap(p, m, "", "forward", options)] :-
    flowtap:port_tags(p, "{0}"), flowtap:port_tags(m, "{0}-ids"), options(options)
options("{1}")
"""


def view(tenant, scope):
    absent = inventory.unavailable(tenant.connection, schema.TABLES, scope)
    facts = inventory.fetch(tenant.connection, schema.TABLES.keys() - absent, scope)
    return {table: set(rows) for table, rows in facts.items()}


def test_an_admins_token_gives_exactly_a_members_view(demo, other, admin, monkeypatch):
    def grant(owner, network, target, action="access_as_shared"):
        owner.make(
            "rbac_policy",
            object_type="network",
            object_id=network,
            action=action,
            target_tenant=target.project_id,
        )

    own, lent, private = demo.network(), other.network(), other.network()
    public = admin.network(shared=True)
    external = admin.network("10.46.0.0/24", **{"router:external": True})
    grant(demo, own, other)
    grant(other, lent, demo)
    grant(other, private, admin)
    ours = {demo.port(network, "x") for network in (own, lent, public)}
    guest = other.port(own, "x")
    routed = "neutronv2:routers" not in inventory.unavailable(
        demo.connection, ["neutronv2:routers"], Scope(demo.project_id)
    )
    if routed:
        router = demo.make("router", external_gateway_info={"network_id": external})
        demo.make("floatingip", floating_network_id=external)

    monkeypatch.setattr(listing, "PAGE", 2)
    seen = view(demo, Scope(demo.project_id))
    assert view(admin, Scope(demo.project_id)) == seen

    ports = {row[0] for row in seen["neutronv2:ports"]}
    assert ours <= ports
    assert guest not in ports
    assert guest in {port.id for port in demo.connection.network.ports()}
    shared = {row[0]: row[5] for row in seen["neutronv2:networks"]}
    assert [shared.get(n) for n in (own, lent, public, external, private)] == [
        *("False", "True", "True", "False", None)
    ]
    assert [row[2] for row in seen["keystonev3:projects"]] == ["demo"]
    assert "flowtap:port_hosts" not in seen
    assert all(rows for name, rows in seen.items() if ":monitor" not in name)
    if routed:
        assert (router, external, "True") in seen["neutronv2:external_gateway_infos"]


def test_a_stored_policy_gains_nothing_from_the_services_token(
    demo, other, admin, name
):
    network = demo.network()
    web, ids = demo.port(network, name), demo.port(network, f"{name}-ids")
    foreign = other.port(other.network(), name)
    hidden = admin.client.create_flowtap(
        src_port_id=foreign,
        dst_port_id=ids,
        provider=True,
        owner=name,
        project_id=demo.project_id,
    )
    text = RULE.format(name, "") + (
        f'options("provider = true") execute[flowtap:tap("{foreign}", "{ids}", "", '
        '"forward")]'
    )
    outcome = admin.enforce(text, name, Scope(demo.project_id))
    assert {u.port_id for u in outcome.uncovered} == {web, foreign}
    (made,) = demo.contracts(name)
    assert (made.src_port_id, made.project_id) == (web, demo.project_id)
    assert {c.id for c in admin.contracts(name)} == {made.id, hidden.id}


def test_all_projects_leaves_a_tenants_namesake_alone(demo, admin, name, tmp_path):
    network = demo.network()
    web, ids = demo.port(network, name), demo.port(network)
    sensor = admin.port(admin.network(), f"{name}-ids")
    theirs = demo.client.create_flowtap(src_port_id=web, dst_port_id=ids, owner=name)
    path = tmp_path / f"{name}.dl"
    path.write_text(RULE.format(name, "provider = true"))

    assert "No changes" in admin.ftc("apply", path)
    (made,) = admin.ftc("apply", path, "--all-projects", "-f", "json")["created"]
    assert (made["src_port_id"], made["dst_port_id"]) == (web, sensor)
    assert "1 deleted" in admin.ftc("destroy", path, "--all-projects")
    assert [c.id for c in admin.client.flowtaps(src_port_id=web)] == [theirs.id]

    query = ("--query", "flowtap:port_tags", "-f", "json")
    assert [web, name] in admin.ftc("eval", path, *query, "--project", "demo")


def test_an_admin_sees_hosts(admin):
    network = admin.network()
    bound, unbound = (
        admin.port(network, **{"binding:host_id": "n9"}),
        admin.port(network),
    )
    scope = Scope(admin.project_id, admin=True)
    facts = inventory.fetch(admin.connection, ["flowtap:port_hosts"], scope)
    hosts = dict(facts["flowtap:port_hosts"])
    assert (hosts[bound], hosts.get(unbound)) == ("n9", None)
