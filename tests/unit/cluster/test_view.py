"""The world that a node makes of a cluster's objects."""

import msgspec
import pytest

from flowtap.pod_sync import Announcement, Member, Resident
from flowtap.pods.kubernetes.view import Objects, View
from flowtap.pods.world import Arrival, Backs, Front
from ftc.cluster import inventory
from ftc.cluster.notices import Announced
from ftc.facts import kubernetes
from ftc.facts.kubernetes_objects import NetworkPolicy
from ftc.language import schema
from tests.harness.cluster import container, node, pod

KINDS = {**inventory.KINDS, "policies": inventory.whole("", NetworkPolicy)}
NODES = [
    node("n1", "10.0.0.1", "fd00::1", networks=["10.1.0.0/24"]),
    node("n2", "10.0.0.2", networks=["10.2.0.0/24"], ready="Unknown"),
]
MIRROR = "kubernetes.io/config.mirror"


def objects(leases=None, **given):
    """An object's uid is its name."""
    found = {name: {} for name in Objects._fields}
    for name, items in {"nodes": NODES, **given}.items():
        for item in items:
            about = {"uid": item["metadata"]["name"], **item["metadata"]}
            value = KINDS[name].read(msgspec.json.encode({**item, "metadata": about}))
            if value is not None:
                found[name][about.get("namespace", ""), about["name"]] = value
    found["leases"] = {("", n): Announced(n, a) for n, a in (leases or {}).items()}
    return Objects(**found)


def world(arrivals=(), tables=(), **given):
    return View("n1").world(objects(**given), arrivals, tables)


def addresses(made):
    return {uid: each.addresses for uid, each in made.pods.items()}


def made_at(second, **more):
    return {"creationTimestamp": f"2027-01-01T00:00:{second:02}Z", **more}


def service(*ips, name="web", about=None, ingress=(), port=None, **spec):
    return {
        "metadata": {"name": name, "namespace": "shop", **(about or {})},
        "spec": {"clusterIPs": ips, "ports": [{"port": 80, **(port or {})}], **spec},
        "status": {"loadBalancer": {"ingress": ingress}},
    }


def part(*endpoints, name="a", of="web", namespace="shop", **port):
    labels = {"kubernetes.io/service-name": of}
    return {
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "addressType": "IPv4",
        "endpoints": endpoints or None,
        "ports": [{"port": 8080, **port}],
    }


def at(ip, node="n1", hints=None, **conditions):
    given = {"nodeName": node, "conditions": conditions, "hints": hints or {}}
    return {"addresses": [ip], **given}


def test_every_table_has_its_columns():
    assert kubernetes.TABLES.keys() == schema.CLUSTER_TABLES
    facts = world(
        tables=schema.CLUSTER_TABLES,
        pods=[
            pod("a", "10.1.0.2", "FD00:1::0:2", labels={"app": "web", "tier": "1"}),
            pod("b", labels={"app": "web"}, node="", serviceAccountName="robot"),
            pod("host", "10.0.0.1", labels={"app": "web"}, hostNetwork=True),
            pod("done", "10.1.0.9", labels={"app": "web"}, phase="Succeeded"),
        ],
        nodes=[node("n1", "10.0.0.1", labels={"rack": "4"})],
        namespaces=[{"metadata": {"name": "shop", "labels": {"team": "x"}}}],
        services=[service("10.96.0.5", selector={"app": "web", "tier": "1"})],
        slices=[part(at("10.1.0.2", ready=False))],
    ).facts
    assert {table.partition(":")[2]: rows for table, rows in facts.items()} == {
        "pods": {
            ("a", "shop", "a", "n1", "10.1.0.2"),
            ("b", "shop", "b", *["None"] * 2),
        },
        "pod_ips": {("a", "10.1.0.2"), ("a", "fd00:1::2")},
        "pod_labels": {("a", "app", "web"), ("a", "tier", "1"), ("b", "app", "web")},
        "pod_service_accounts": {("b", "shop", "robot")},
        "namespace_labels": {("shop", "team", "x")},
        "nodes": {("n1",)},
        "node_ips": {("n1", "10.0.0.1", "InternalIP")},
        "node_labels": {("n1", "rack", "4")},
        "services": {("shop", "web", "ClusterIP")},
        "service_ips": {("shop", "web", "10.96.0.5")},
        "service_pods": {("shop", "web", "a")},
        "endpoints": {("shop", "web", "10.1.0.2", 8080, "tcp")},
    }


def test_an_arrival_outranks_an_announcement_and_that_a_status():
    claims = {uid: Resident(("10.2.0.7",), "net") for uid in ("here", "there")}
    made = world(
        [
            Arrival("here", "shop", "here", ("10.1.0.7",)),
            Arrival("unknown", "shop", "unknown", ("10.1.0.8",)),
        ],
        leases={"n2": Announcement(pods=claims | {"stale": claims["here"]})},
        pods=[
            pod("here", "10.1.0.2"),
            pod("there", "10.2.0.2", node="n2"),
            pod("stale", "10.1.0.8", "fd00:1::8"),
        ],
    )
    assert addresses(made) == {
        "here": ("10.1.0.7",),
        "there": ("10.2.0.7",),
        "stale": ("fd00:1::8",),
    }
    assert len(made.facts[schema.POD_IPS]) == 3


def test_a_reused_address_is_the_newer_pods_and_a_terminating_pod_counts():
    pods = [
        pod("new", "10.1.0.2", about=made_at(9)),
        pod("old", "10.1.0.2", about=made_at(1)),
        pod("leaving", "10.1.0.3", about=made_at(1, deletionTimestamp="soon")),
    ]
    expected = {"new": ("10.1.0.2",), "old": (), "leaving": ("10.1.0.3",)}
    assert addresses(world(pods=pods)) == expected == addresses(world(pods=pods[::-1]))


def test_a_static_pod_has_its_runtimes_uid_but_never_another_pods():
    made = world(
        [Arrival("f00d", "shop", "static-n1", ("10.1.0.4",))],
        pods=[
            pod("static-n1", about=made_at(1, annotations={MIRROR: "f00d"})),
            pod("copy", about=made_at(0, annotations={MIRROR: "plain"})),
            pod("plain", about=made_at(5)),
        ],
    )
    assert {uid: p.name for uid, p in made.pods.items()} == {
        "f00d": "static-n1",
        "plain": "plain",
    }
    assert made.pods["f00d"].addresses == ("10.1.0.4",)


def test_probes():
    main = container(
        ports=[{"name": "admin", "containerPort": 1}],
        livenessProbe={"httpGet": {"port": "admin"}},
        readinessProbe={"tcpSocket": {"port": 2}},
        startupProbe={"httpGet": {"port": 90, "host": "elsewhere"}},
        lifecycle={"preStop": {"httpGet": {"port": 3}}, "postStart": {"exec": {}}},
    )
    inits = [
        container(restartPolicy="Always", startupProbe={"grpc": {"port": 4}}),
        container(restartPolicy="Always", startupProbe={"httpGet": {"port": "admin"}}),
    ]
    made = world(pods=[pod("a", containers=[main], initContainers=inits)])
    assert made.pods["a"].probes == (1, 2, 3, 4)


@pytest.mark.parametrize("cache", [(), ("169.254.20.10",)])
def test_resolvers(cache):
    system = {"namespace": "kube-system"}
    own = {"dnsConfig": {"nameservers": ["192.0.2.53"]}}
    made = world(
        pods=[pod("a"), pod("b", **own), pod("c", dnsPolicy="None", **own)],
        services=[
            service("10.96.0.10", name="kube-dns", about=system),
            *(
                service("10.96.0.11", name="kube-dns-upstream", about=system)
                for _ in cache
            ),
        ],
        slices=[part(at("10.2.0.5"), of="kube-dns", **system), part(at("10.2.0.6"))],
    )
    cluster = "10.2.0.5", "10.96.0.10", *cache
    assert [each.resolvers for _, each in sorted(made.pods.items())] == [
        *(cluster, (*cluster, "192.0.2.53"), ("192.0.2.53",))
    ]


def expression(operator, *values):
    return {
        "matchExpressions": [{"key": "app", "operator": operator, "values": values}]
    }


@pytest.mark.parametrize(
    ("selector", "held"),
    [
        ({}, "web db bare"),
        ({"matchLabels": {"app": "web"}}, "web"),
        (expression("In", "db", "x"), "db"),
        (expression("NotIn", "db"), "web bare"),
        (expression("Exists"), "web db"),
        (expression("DoesNotExist"), "bare"),
        (expression("NotIn", "web") | {"matchLabels": {"app": "web"}}, ""),
    ],
)
def test_a_pod_is_held_by_what_selects_it(selector, held):
    limited = {"annotations": {"kubernetes.io/egress-bandwidth": "1M"}}
    made = world(
        pods=[
            *(pod(name, labels={"app": name}) for name in ("web", "db")),
            pod("bare"),
            pod("far", about={"namespace": "other"}),
            pod("slow", about={"namespace": "other", **limited}),
        ],
        policies=[
            {"metadata": {"name": "p", "namespace": "shop"}}
            | {"spec": {"podSelector": selector}}
        ],
    )
    assert {uid: p.held_by for uid, p in made.pods.items() if p.held_by} == {
        **dict.fromkeys(held.split(), "the NetworkPolicy shop/p"),
        "slow": "its bandwidth annotation",
    }


def test_each_address_of_a_service_leads_to_the_endpoints_of_its_family():
    made = world(
        services=[
            service(
                *("10.96.0.5", "fd00:96::5"),
                port={"name": "m", "protocol": "SCTP", "nodePort": 30080},
                externalIPs=["192.0.2.1", "10.96.0.6"],
                ingress=[{"ip": "192.0.2.2"}, {"ip": "192.0.2.3", "ipMode": "Proxy"}],
                sessionAffinity="ClientIP",
            ),
            service("10.96.0.6", name="empty"),
            service("None", name="headless"),
        ],
        slices=[
            part(at("10.1.0.2"), name="a", protocol="SCTP") | {"ports": ports}
            for ports in [[{"name": "m", "protocol": "SCTP", "port": 1}, {"port": 2}]]
        ]
        + [
            part(at("fd00:1::2"), name="b")
            | {"ports": [{"name": "m", "protocol": "SCTP", "port": 3}]},
            part(name="c", of="empty"),
            part(at("10.1.0.2"), name="d", of="headless"),
        ],
    )
    four, six = Backs((("10.1.0.2", 1),), True), Backs((("fd00:1::2", 3),), True)
    assert made.fronts == {
        **{Front(ip, 132, 80): four for ip in ("10.96.0.5", "192.0.2.1", "192.0.2.2")},
        **{Front(ip, 132, 30080): four for ip in ("10.0.0.1", "10.0.0.2")},
        Front("fd00:96::5", 132, 80): six,
        Front("fd00::1", 132, 30080): six,
    }


LEAVING = {"ready": False, "serving": True, "terminating": True}
LOCAL = {"internalTrafficPolicy": "Local"}
PROXIED = {"about": {"labels": {"service.kubernetes.io/service-proxy-name": "x"}}}


def near(name):
    return {"forNodes": [{"name": name}]}


@pytest.mark.parametrize(
    ("spec", "endpoints", "chosen"),
    [
        ({}, [{}, LEAVING, {"ready": False}, {"node": "n2"}], [0, 3]),
        ({}, [LEAVING, {**LEAVING, "serving": False}, {"ready": False}], [0]),
        (LOCAL, [{"node": "n2"}, {}], [1]),
        (LOCAL, [{"node": "n2"}, LEAVING], [1]),
        (LOCAL, [{"node": "n2"}], []),
        (PROXIED, [{}], []),
        ({}, [{"hints": near("n2")}, {"hints": near("n1")}], [1]),
        ({}, [{}, {"hints": near("n1")}], [0, 1]),
    ],
)
def test_the_choice_of_endpoints(spec, endpoints, chosen):
    slices = [part(*(at(f"10.1.0.{n}", **e) for n, e in enumerate(endpoints)))]
    made = world(services=[service("10.96.0.5", **spec)], slices=slices)
    backs = Backs(tuple((f"10.1.0.{n}", 8080) for n in chosen))
    assert made.fronts == ({Front("10.96.0.5", 6, 80): backs} if chosen else {})


def test_a_load_balancer_that_limits_its_clients_is_left_to_kube_proxy():
    limited = {"ingress": [{"ip": "192.0.2.2"}], "loadBalancerSourceRanges": ["::/0"]}
    made = world(
        services=[service("10.96.0.5", **limited)], slices=[part(at("10.1.0.2"))]
    )
    assert [front.address for front in made.fronts] == ["10.96.0.5"]


def test_host_ports():
    ports = [
        {"containerPort": 53, "hostPort": 1, "protocol": "UDP"},
        {"containerPort": 80, "hostPort": 2, "hostIP": "0.0.0.0"},
        {"containerPort": 80, "hostPort": 3, "hostIP": "127.0.0.1"},
    ]
    pods = [pod("a", "10.1.0.2", "fd00:1::2", containers=[container(ports=ports)])]
    assert world(pods=pods).fronts == {
        Front("10.0.0.1", 17, 1): Backs((("10.1.0.2", 53),)),
        Front("fd00::1", 17, 1): Backs((("fd00:1::2", 53),)),
        Front("10.0.0.1", 6, 2): Backs((("10.1.0.2", 80),)),
    }


def test_hosts_and_other_nodes():
    said = Announcement("10.0.0.2", members={"ids": Member(1, "passive", True)})
    leases = dict.fromkeys(("n1", "n2", "deleted"), said)
    made = world(pods=[pod("a", "10.2.0.1", node="n2")], leases=leases)
    assert made.hosts == {
        *("10.0.0.1", "fd00::1", "10.0.0.2", "10.1.0.0", "10.1.0.1", "10.2.0.0")
    }
    assert made.nodes.keys() == {"n2"}
    assert not made.nodes["n2"].members["ids"].is_running


def test_the_facts_stay_one_object_until_an_asked_table_changes():
    view = View("n1")

    def facts(labels, tables=(), **more):
        now = objects(pods=[pod("a", "10.1.0.2", labels=labels)], **more)
        return view.world(now, [], tables).facts

    first = facts({"app": "web"})
    assert facts({"app": "db"}, services=[service("10.96.0.5")]) is first
    asked = ["kubernetes:pod_labels"]
    second = facts({"app": "db"}, asked)
    assert second is not first and facts({"app": "db"}, asked) is second
    assert facts({"app": "web"}, asked)[asked[0]] == {("a", "app", "web")}


def test_a_pod_with_the_default_dns_policy_has_its_node_s_name_servers():
    given = objects(pods=[pod("a"), pod("b", dnsPolicy="Default")])
    pods = View("n1", ("192.0.2.53",)).world(given, (), ()).pods.values()
    assert {p.name: p.resolvers for p in pods} == {"a": (), "b": ("192.0.2.53",)}


def test_a_pod_that_is_deleted_by_force_stays_while_it_has_its_stack():
    view, came = View("n1"), [Arrival("a", "shop", "a", ("10.1.0.2",))]
    assert "a" in view.world(objects(pods=[pod("a")]), came, ()).pods
    assert view.world(objects(), came, ()).pods["a"].addresses == ("10.1.0.2",)
    assert not view.world(objects(), (), ()).pods


def test_a_replaced_node_does_not_keep_its_address():
    nodes = [*NODES, node("n3", "10.0.0.2")]
    leases = {name: Announcement("10.0.0.2", name) for name in ("n2", "n3")}
    assert world(nodes=nodes, leases=leases).nodes.keys() == {"n3"}


def test_the_cluster_s_dns_may_have_any_name():
    about = {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}}
    services = [service("10.96.0.10", name="coredns", about=about)]
    assert world(pods=[pod("a")], services=services).pods["a"].resolvers == (
        "10.96.0.10",
    )


@pytest.mark.parametrize(
    ("spec", "is_held"),
    [
        ({}, False),
        ({"loadBalancerSourceRanges": ["::/0"]}, False),
        (
            {"loadBalancerSourceRanges": ["::/0"], "externalTrafficPolicy": "Local"},
            True,
        ),
        (
            {"about": {"labels": {"service.kubernetes.io/service-proxy-name": "x"}}},
            True,
        ),
    ],
)
def test_an_endpoint_that_only_a_proxy_leads_to_keeps_its_cni(spec, is_held):
    made = world(
        pods=[pod("a", "10.1.0.2"), pod("b", "10.1.0.3")],
        services=[service("10.96.0.5", **spec)],
        slices=[part(at("10.1.0.2"))],
    )
    assert [bool(made.pods[name].held_by) for name in "ab"] == [is_held, False]
