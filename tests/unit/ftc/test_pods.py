"""Pods as members of services and as sources of taps."""

import functools
import json

import pytest

from ftc import policy
from ftc.compile import audit, safeguard, verdict
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError
from ftc.stored.policies import Project
from tests.unit.ftc import store
from tests.unit.ftc.samples import POLICIES

RULES = """
service(app, pod) :- kubernetes:pod_labels(pod, "app", app)
may_connect("web", "db", "tcp", 5432)
"""
ISOLATED = RULES + "execute[flowtap:isolate(name)] :- service(name, _)\n"
PROTECTED = RULES + 'execute[flowtap:protect("web", "guard")]\n'
PORTS = "service(tag, port) :- flowtap:port_tags(port, tag)\n"


def cluster(**more):
    """Each pod, by uid, has its label ``app`` and then its addresses."""
    pods = {"w1": ("web", "10.1.0.2", "FD00:0::2"), "d1": ("db", "10.1.0.3"), **more}
    return {
        "kubernetes:pods": [
            (uid, "shop", f"{uid}-pod", "n1", [*ips, "None"][0])
            for uid, (_, *ips) in pods.items()
        ],
        "kubernetes:pod_ips": [(uid, ip) for uid, p in pods.items() for ip in p[1:]],
        "kubernetes:pod_labels": [(uid, "app", p[0]) for uid, p in pods.items()],
    }


def decide(text, facts=None):
    program = policy.from_text(text, "p.dl")
    facts = verdict.without_cloud(program, facts or cluster())
    return verdict.decide(program, facts, {"p": "p"})


def refusal(text, facts=None):
    with pytest.raises(PolicyError) as caught:
        decide(text, facts)
    (error,) = caught.value.errors
    return error


def test_each_pod_gets_its_services_rules_even_before_its_address():
    said = decide(ISOLATED, cluster(w2=("web",)))
    assert not (said.contracts or said.warnings or said.uncovered or said.absent)
    assert said.books == {"p": {"web": ("10.1.0.2", "fd00::2"), "db": ("10.1.0.3",)}}
    assert said.pods.keys() == {"w1", "w2", "d1"} and not said.unserved_pods
    (contract,) = said.pods["w2"]
    assert (contract.src_port_id, contract.action) == ("w2", "isolate")
    assert json.loads(contract.rules) == {
        "version": 1,
        "service": "web",
        "connections": [
            {"direction": "out", "peer": "db", "port": 5432, "protocol": "tcp"}
        ],
    }


def test_only_a_service_with_ports_needs_neutron_to_know_its_monitor():
    (contract,) = decide(PROTECTED).pods["w1"]
    assert (contract.monitor_id, contract.action) == ("guard", "redirect")
    facts = store.cloud({"web": "10.0.0.5"}) | cluster()
    known = {"flowtap:monitors": [("m1", "guard", "shop", "False")]}
    said = decide(PROTECTED + PORTS, facts | known)
    assert [(c.src_port_id, c.monitor_id) for c in said.contracts] == [("web", "m1")]
    assert said.pods["w1"][0].monitor_id == "guard"
    assert "resolvers" in said.contracts[0].rules
    assert "resolvers" not in said.pods["w1"][0].rules
    assert said.books["p"]["web"] == ("10.0.0.5", "10.1.0.2", "fd00::2")
    error = refusal(PROTECTED + PORTS, facts | {"flowtap:monitors": []})
    assert error.message == 'there is no monitor "guard"'


def test_a_policy_that_names_ports_is_refused_without_a_cloud():
    with pytest.raises(FtcError, match="reads flowtap:port_tags, and there is no"):
        decide(ISOLATED + PORTS)


@pytest.mark.parametrize(
    ("labels", "reason"),
    [(["web", "db"], 'is in both "db" and "web"'), ([""], "which is not a name")],
)
def test_one_pods_labels_stop_only_that_pod(labels, reason):
    facts = cluster(odd=(labels[0], "10.1.0.9"))
    facts["kubernetes:pod_labels"] += [("odd", "app", each) for each in labels[1:]]
    said = decide(ISOLATED, facts)
    assert said.pods.keys() == {"w1", "d1"} and "10.1.0.9" not in str(said.books)
    assert reason in said.unserved_pods["odd"] and "shop/odd-pod" in said.warnings[0]


def test_a_pod_takes_an_address_from_another_service_but_not_from_a_port():
    said = decide(ISOLATED + 'service("db", "10.1.0.2")')
    assert said.books["p"]["db"] == ("10.1.0.3",) and "shop/w1-pod" in said.warnings[0]
    facts = store.cloud({"db": "10.1.0.2"}) | cluster()
    assert "a port has it too" in refusal(ISOLATED + PORTS, facts).hint


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('may_connect("web", "bank", "tcp", 443)', "has DNS names"),
        ('may_resolve("web", "*.example.com")', "lookups cannot be limited"),
    ],
)
def test_names_are_refused_for_pods_at_their_line(rule, message):
    error = refusal(f'{ISOLATED}service("bank", "bank.example.com")\n{rule}')
    assert message in error.message and error.line == 6


def tap(arguments, more=""):
    body = f'kubernetes:pod_labels(p, "app", "web"){more}'
    return f"execute[flowtap:tap(p, {arguments})] :- {body}\n"


def test_a_pods_tap_goes_to_a_monitor_by_name():
    said = decide(tap('"ids", "tp_dst = 80", "forward", "snaplen = 96"'))
    (contract,) = said.pods["w1"]
    assert (contract.monitor_id, contract.dst_port_id) == ("ids", "")
    assert (contract.delivery, contract.snaplen, said.contracts) == ("vlan", 96, ())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (tap('"d1", "", "forward"'), "go only to a monitor"),
        (tap('"ids", "", "forward", "delivery = mac-rewrite"'), "remove delivery"),
        (tap('m, "", "forward"', ', kubernetes:pods(name=m, node="n9")'), "no dest"),
        ('execute[flowtap:edge_block("w1", "192.0.2.0/24")]', "is for ports"),
    ],
)
def test_what_a_pod_cannot_have_is_told(text, reason):
    said = decide(text)
    assert reason in said.unserved_pods["w1"]
    assert not (said.pods or said.contracts or said.uncovered or said.stranded)


def test_audit_mode_covers_pods():
    said = audit.of(decide(PROTECTED + tap('"waf", "", "redirect"')))
    (contract,) = said.pods["w1"]
    assert json.loads(contract.rules)["mode"] == "audit"
    assert contract.failure_mode == "open"
    assert "cannot be audited" in said.unserved_pods["w1"]


def test_a_services_pods_do_not_hide_the_loss_of_its_ports():
    facts = store.cloud({"web": "10.0.0.5"}) | cluster()
    ports = 'service("web", port) :- flowtap:port_tags(port, "%s")'
    existing, _ = store.in_force(decide(ISOLATED + ports % "web", facts))

    def check(text):
        inputs = policy.from_text(text, "p.dl"), facts, {"p": "p"}, None
        find = functools.partial(safeguard.slips, *inputs)
        safeguard.refuse_slips(decide(text, facts), existing, find)

    with pytest.raises(safeguard.UnprotectError, match="webb"):
        check(ISOLATED + ports % "webb")
    check(ISOLATED)


def test_the_example_guards_both_ends():
    facts = store.cloud({"database": "10.0.0.7"}) | cluster(a1=("api", "10.1.0.4"))
    facts["kubernetes:endpoints"] = [("default", "kubernetes", "10.9.0.1", 6443, "tcp")]
    said = decide((POLICIES / "pods.dl").read_text(), facts)
    assert said.pods.keys() == {"w1", "a1"} and not said.warnings
    assert [c.src_port_id for c in said.contracts] == ["database"]
    assert said.books["p"]["api-server"] == ("10.9.0.1",)


def test_a_stored_policy_cannot_name_pods():
    with pytest.raises(PolicyError, match="flowtap-pods cloud"):
        Project({}).link("shop", ISOLATED)


def test_a_policy_named_kubernetes_can_still_be_read():
    project = Project({"kubernetes": 'pods("a")  masters("b")'})
    program = project.link("p", "error(x) :- kubernetes:pods(x), kubernetes:masters(x)")
    assert not program.datasource_tables


def test_a_plan_shows_what_the_nodes_are_to_enforce(ftc):
    files, facts = {"p.dl": ISOLATED}, cluster(w2=("web",))
    shown = ftc("plan", "p.dl", files=files, facts=facts)
    assert (shown.status, shown.err) == (0, "")
    assert "* isolate shop/w1-pod, shop/w2-pod\n" in shown.out
    assert "For the nodes to enforce: 3 contracts of 3 pods" in shown.out
    shown = ftc("plan", "p.dl", "-f", "json", facts=cluster(odd=("",)))
    database, odd, _ = shown.json["pods"]
    assert database["contracts"][0]["rules"]["services"]["db"] == ["10.1.0.3"]
    assert shown.status == 3 and "not a name" in odd["unserved"]


def test_a_clusters_snapshot_does_not_stand_for_a_cloud(ftc):
    shown = ftc("plan", "p.dl", files={"p.dl": ISOLATED + PORTS}, facts=cluster())
    assert shown.status == 1 and "the facts lack flowtap:port_tags" in shown.err


def test_explain_takes_a_pod(ftc):
    def explain(pod, option="--pod"):
        files = {"p.dl": PROTECTED}
        return ftc("explain", "p.dl", option, pod, files=files, facts=cluster())

    shown = explain("shop/w1-pod").out
    assert shown.startswith("Pod shop/w1-pod (w1) is selected")
    assert 'kubernetes:pod_labels("w1", "app", "web")' in shown and "5432" in shown
    assert '"db", which is not protected' in explain("shop/d1-pod").out
    assert "did you mean 'shop/w1-pod'" in explain("shop/w1-pdo").err
    assert "give it with --pod" in explain("shop/w1-pod", "--port").err


def test_a_cluster_must_be_named(ftc, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    assert "give --kubeconfig" in ftc("plan", "p.dl", files={"p.dl": ISOLATED}).err
    for text, cause in ("", "no kubeconfig"), ("a: [", "not YAML"), ("a: 1", "lacks"):
        shown = ftc("plan", "p.dl", "--kubeconfig", "k", files={"k": text})
        assert shown.status == 1 and cause in shown.err


def link(pod, source, service, count):
    return {
        "pod_uid": pod,
        "pod": f"shop/{pod}-pod",
        "protocol": "tcp",
        "src_ip": source,
        "dst_ip": "10.1.0.3",
        "dst_port": 6379,
        "count": count,
        "src_service": service,
        "dst_service": "db",
        "answered": True,
    }


def test_suggest_names_a_pod_by_the_service_that_it_had(ftc):
    # Both ends tell of it, and the client's address has gone to another service's pod.
    links = [link(pod, "10.1.0.9", "web", 7) for pod in ("gone", "d1")]
    files = {"p.dl": ISOLATED, "links.json": json.dumps(links, indent=1)}
    facts = cluster(d2=("db", "10.1.0.9"))
    shown = ftc("suggest", ".", "--policy", "p.dl", files=files, facts=facts)
    rules = [line for line in shown.out.splitlines() if line.startswith("may_")]
    assert len(rules) == 1 and "seen 7 times" in rules[0]
    assert rules[0].startswith('may_connect("web", "db", "tcp", 6379)')
    assert "6379" in decide(shown.out, facts).pods["w1"][0].rules


def test_suggest_takes_no_crowd_of_pods_for_the_public(ftc):
    links = [link("d1", f"10.1.1.{n}", "web", 1) for n in range(12)]
    shown = ftc("suggest", "links.json", files={"links.json": json.dumps(links)})
    assert "10.1.1.11" in shown.out and "0.0.0.0/0" not in shown.out
    assert "give --policy" in shown.err
    shown = ftc("suggest", "links.json", files={"links.json": '[{"pod": 1}]'})
    assert "is no list of links: the record lacks 'src_ip'" in shown.err
