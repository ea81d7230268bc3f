"""Plan, apply and destroy against a real Neutron, judged by what it stores."""

import pytest

from flowtap.client.api import Client
from ftc import policy
from ftc.cloud import enforce
from ftc.cloud.apply import apply
from ftc.compile import tap
from ftc.scope import Scope
from tests.unit.ftc.samples import POLICIES

WAF = POLICIES / "public-waf.dl"


def taps(*rows):
    """A policy of (source, destination[, flow[, action[, attributes]]])."""
    defaults = (None, None, "", "forward", "")
    return "\n".join(
        'execute[flowtap:tap("{}", "{}", "{}", "{}", "{}")]'.format(
            *row, *defaults[len(row) :]
        )
        for row in rows
    )


def links(tenant, owner):
    return sorted((c.src_port_id, c.dst_port_id) for c in tenant.contracts(owner))


class Watched(Client):
    """The real client, with a look at the cloud after every change."""

    def __init__(self, tenant, look):
        super().__init__(tenant.connection)
        for method in ("create_flowtaps", "update_flowtap", "delete_flowtap"):
            setattr(self, method, self._then(getattr(self, method), look))

    @staticmethod
    def _then(change, look):
        def call(*args, **kwargs):
            result = change(*args, **kwargs)
            look()
            return result

        return call


def test_the_commands(demo, name, tmp_path):
    network = demo.network()
    web, _, waf = (
        demo.port(network, tag, name=f"{name}-{tag}") for tag in ("public", "db", "waf")
    )
    by_hand = demo.client.create_flowtap(
        src_port_id=web, dst_port_id=waf, action="redirect", flow="udp"
    )
    named = (WAF, "--name", name)

    assert f"+ redirect {name}-public ({web})" in demo.ftc("plan", *named, status=2)
    assert not demo.contracts(name)
    assert "1 created" in demo.ftc("apply", *named)
    (made,) = demo.contracts(name)
    assert (made.src_port_id, made.dst_port_id) == (web, waf)
    assert (made.action, made.direction) == ("redirect", "ingress")
    assert made.flow == tap.read_flow("tcp,tp_dst=80")

    # These ports are unbound, so waiting cannot end well.
    waited = demo.ftc(
        "apply", *named, "--wait", "--timeout", 0.2, "-f", "json", status=3
    )
    assert not (waited["created"] or waited["updated"] or waited["deleted"])
    assert [u["port_id"] for u in waited["uncovered"]] == [web]
    assert "is DOWN" in waited["uncovered"][0]["reason"]

    saved = tmp_path / "facts.json"
    assert "no compute service" in demo.ftc("snapshot", "-o", saved)
    assert "No changes" in demo.ftc("plan", *named, "--facts", saved)
    why = demo.ftc("explain", *named, "--contract", made.id, "--facts", saved)
    assert f'flowtap:port_tags("{web}", "public")' in why

    demo.tag(waf)
    assert '"waf") fails' in demo.ftc("apply", *named, status=1)
    assert "1 deleted" in demo.ftc("destroy", "--name", name)
    assert [c.id for c in demo.client.flowtaps(src_port_id=web)] == [by_hand.id]


def test_clear_refusals(demo, tmp_path):
    path = tmp_path / "p.dl"
    path.write_text("out(s) :- nova:servers(id=s)")
    assert "no compute service (Nova)" in demo.ftc("apply", path, status=1)
    assert "admin role" in demo.ftc("plan", path, "--all-projects", status=1)
    assert "cannot log in" in demo.ftc("plan", path, "--os-password", "no", status=1)


def test_changes_are_made_in_place_and_drift_is_undone(demo, name):
    network = demo.network()
    a, m = demo.port(network), demo.port(network)
    extras = (
        "name = 'a; b'; snaplen = 96; exclude = 'udp'; exclude = 'tcp; tp_dst = 22'"
    )
    first = taps((a, m, "ip", "forward", extras))
    (made,) = demo.enforce(first, name).created
    assert not demo.enforce(first, name).updated

    demo.client.update_flowtap(made.id, admin_state_up=False)
    second = taps((a, m, "tcp", "redirect", "order = 5; failure_mode = open"))
    demo.enforce(second, name)
    (now,) = demo.contracts(name)
    assert (now.id, now.action, now.order) == (made.id, "redirect", 5)
    assert (now.snaplen, now.exclude, now.admin_state_up) == (None, [], True)

    assert [s.contract for s in demo.enforce(first, name).updated] == [made.contract]


def test_the_port_is_watched_at_every_step_and_after_any_interruption(demo, name):
    network = demo.network()
    a, m, n = (demo.port(network) for _ in range(3))
    demo.enforce(taps((a, m, "tcp"), (a, m, "udp")), name)

    def interrupt():
        assert len(demo.contracts(name)) >= 2
        raise KeyboardInterrupt

    for destination, action in ((m, "redirect"), (n, "forward")):
        text = taps((a, destination, "tcp", action), (a, destination, "udp", action))
        for _ in range(5):
            try:
                demo.enforce(text, name, client=Watched(demo, interrupt))
            except KeyboardInterrupt:
                continue
            break
        found = [(c.dst_port_id, c.action) for c in demo.contracts(name)]
        assert found == [(destination, action)] * 2


def test_refused_ports_hold_up_no_other_and_keep_their_contracts(demo, name):
    network = demo.network()
    a, b, c, m, n = (demo.port(network) for _ in range(5))
    sriov = demo.port(network, **{"binding:vnic_type": "direct"})
    demo.enforce(taps((a, m), (b, m)), name)
    demo.client.create_flowtap(src_port_id=b, dst_port_id=n, order=7)

    outcome = demo.enforce(taps(*((p, n) for p in (a, b, c, sriov, n))), name)
    reasons = {u.port_id: u.reason for u in outcome.uncovered}
    assert reasons.keys() == {b, sriov, n}
    assert "must agree" in reasons[b]
    assert "vNIC type direct" in reasons[sriov]
    assert links(demo, name) == sorted([(a, n), (b, m), (c, n)])


def test_a_refused_swap_changes_nothing(demo, name):
    network = demo.network()
    a, m = demo.port(network), demo.port(network)
    demo.enforce(taps((a, m, "tcp"), (a, m, "udp")), name)
    before = sorted((c.flow, c.action) for c in demo.contracts(name))
    demo.client.create_flowtap(src_port_id=a, dst_port_id=m, flow="arp")

    text = taps((a, m, "tcp", "redirect"), (a, m, "udp", "redirect"))
    assert [u.port_id for u in demo.enforce(text, name).uncovered] == [a]
    assert sorted((c.flow, c.action) for c in demo.contracts(name)) == before


def test_source_and_monitor_can_change_places(demo, name):
    network = demo.network()
    a, m = demo.port(network), demo.port(network)
    demo.enforce(taps((a, m)), name)
    assert not demo.enforce(taps((m, a)), name).uncovered
    assert links(demo, name) == [(m, a)]


def test_a_quota_serves_as_many_as_fit(other, admin, name):
    network = other.network()
    a, b, c, m = (other.port(network) for _ in range(4))
    path = f"/quotas/{other.project_id}"
    admin.connection.network.put(path, json={"quota": {"flowtap": 2}})
    admin.made.append(path)
    outcome = other.enforce(taps((a, m), (b, m), (c, m)), name)
    assert len(other.contracts(name)) == 2
    (left_out,) = outcome.uncovered
    assert "Quota" in left_out.reason
    assert not other.enforce(taps((left_out.port_id, m)), name).uncovered


def test_a_working_contract_stays_until_its_successor_works(lab, demo, name):
    if "agent" in lab.options.without:
        pytest.skip("no contract becomes ACTIVE without the agent extension")
    network = demo.network()
    a, m, n = (demo.port(network) for _ in range(3))
    vms = [lab.create_vm(f"{name}-{i}", port, 1) for i, port in enumerate((a, m))]
    try:
        assert not demo.enforce(taps((a, m)), name, wait=True).uncovered
        assert [c.status for c in demo.contracts(name)] == ["ACTIVE"]

        assert [u.port_id for u in demo.enforce(taps((a, n)), name).uncovered] == [a]
        assert links(demo, name) == sorted([(a, m), (a, n)])

        vms.append(lab.create_vm(f"{name}-2", n, 1))
        assert not demo.enforce(taps((a, n)), name, wait=True).uncovered
        assert links(demo, name) == [(a, n)]
    finally:
        for vm in vms:
            vm.delete()


def test_two_applies_at_once_make_each_contract_once(demo, name):
    network = demo.network()
    a, b, m = (demo.port(network) for _ in range(3))

    def planned(*rows):
        program, scope = policy.from_text(taps(*rows)), Scope(demo.project_id)
        return enforce.prepare(demo.connection, program, scope, name).plan

    for plan in [planned((a, m)), planned((a, m), (b, m)), planned((a, m), (b, m))]:
        assert not apply(demo.client, plan).uncovered
    assert links(demo, name) == sorted([(a, m), (b, m)])


def test_files_with_one_name_keep_their_own_contracts(demo, name, tmp_path):
    network = demo.network()
    a, b, m = (demo.port(network) for _ in range(3))
    paths = [tmp_path / folder / f"{name}.dl" for folder in "ab"]
    for path, source in zip(paths, (a, b), strict=True):
        path.parent.mkdir()
        path.write_text(taps((source, m)))
        assert "1 created, 0 updated, 0 deleted" in demo.ftc("apply", path)
    assert links(demo, name) == sorted([(a, m), (b, m)])
    assert "1 deleted" in demo.ftc("destroy", paths[0])
    assert links(demo, name) == [(b, m)]

    paths[1].unlink()
    assert "were applied from" in demo.ftc("apply", paths[0], status=1)
    assert links(demo, name) == [(b, m)]


def test_a_stored_text_is_compared_with_its_policy(demo, name, tmp_path):
    network = demo.network()
    text = taps((demo.port(network), demo.port(network)))
    stored = demo.client.create_policy(name="stored", text=text)
    demo.made.append(f"/flowtap-policies/{stored.id}")
    demo.client.wait_for_policy(stored, 120)
    (path := tmp_path / f"{name}.dl").write_text(text.replace("\n", "\r\n") + "\n")
    assert "No changes" in demo.ftc("plan", path)
    assert "applies this text already" in demo.ftc("apply", path, status=1)
