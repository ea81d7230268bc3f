"""From the APIs' rows to the service graph, and from that to its picture."""

import itertools
import random
from xml.etree import ElementTree

import pytest

from flowtap.dashboard.graph import picture
from flowtap.dashboard.graph.coverage import Coverage
from flowtap.dashboard.graph.directory import Grouping, Key, Origin
from flowtap.dashboard.graph.model import build
from flowtap.dashboard.graph.rows import Rows
from ftc.drawing.picture import Caption

WEB, WEB_2, DB, LAPTOP = (f"10.0.0.{number}" for number in (1, 2, 3, 4))
SERVICES = {"web": [WEB, WEB_2], "db": [DB], "customers": ["0.0.0.0/0"]}


def port(id, address, **more):
    return {
        "id": id,
        "name": id,
        "network_id": "net",
        "device_id": f"vm-of-{id}",
        "device_owner": "compute:nova",
        "fixed_ips": [{"ip_address": address}],
        "tags": [],
        **more,
    }


def contract(port_id, **more):
    return {
        "src_port_id": port_id,
        "action": "redirect",
        "direction": "both",
        "admin_state_up": True,
        "status": "ACTIVE",
        "status_detail": "",
        **dict.fromkeys(("flow", "exclude", "snaplen", "max_kbps", "rules")),
        **more,
    }


def protect(port_id, service, *connections, services=SERVICES):
    names = ("direction", "peer", "protocol", "port")
    rules = {
        "service": service,
        "services": services,
        "connections": [dict(zip(names, each, strict=False)) for each in connections],
    }
    return contract(port_id, rules=rules)


def link(client, server, dst_port=80, at="web-1", **more):
    return {
        "port_id": at,
        "src_ip": client,
        "dst_ip": server,
        "protocol": "tcp",
        "dst_port": dst_port,
        "answered": True,
        "count": 1,
        "last_seen": "2027-01-01T00:00:00Z",
        **more,
    }


def alert(*ends, **more):
    texts = dict.fromkeys(("request", "detail", "src_service", "dst_service"), "")
    return link(*ends, rule="connection", verdict="blocked", **texts) | more


PORTS = [port("web-1", WEB), port("web-2", WEB_2), port("db", DB), port("pc", LAPTOP)]


def arrows(graph):
    return {
        (a.client.name, a.server.name, a.kind, " ".join(map(str, a.channels)))
        for a in graph.arrows
    }


def members(graph):
    return {
        key.name: [member.label for member in service.members]
        for key, service in graph.services.items()
    }


def at_pod(row, pod, service, **more):
    own = {"port_id": None, "pod": pod, "pod_uid": pod, "pod_service": service}
    return {"src_service": "", "dst_service": ""} | row | own | more


@pytest.mark.parametrize("book", [{"cart": ["10.244.0.5"]}, {}], ids=["runs", "gone"])
def test_a_connection_that_a_pod_and_a_vm_have_seen_is_one_arrow(book):
    ends = "10.244.0.5", DB, 3306
    names = {"src_service": "cart", "dst_service": "db"}
    links = [
        link(*ends, at="db", count=3),
        at_pod(link(*ends, count=3), "shop/cart-1", "cart", **names),
    ]
    rows = Rows(PORTS, [protect("db", "db")], links, books=[{"sets": book}])
    graph = build(rows)
    assert arrows(graph) == {("cart", "db", "seen", "tcp/3306")}
    assert graph.arrows[0].count == 3
    cart = graph.services[Key(Origin.POLICY, "cart")]
    assert (cart.pods, cart.coverage) == (["shop/cart-1"], Coverage.PODS)


def test_a_book_names_strangers_and_a_pod_keeps_the_name_that_it_had():
    address = "10.244.0.5"
    earlier = at_pod(link(address, WEB), "shop/job-1", "job", src_service="job")
    books = [{"sets": {"cart": [address]}}]
    rows = Rows(PORTS, [protect("db", "db")], [earlier], [alert(address, DB)], books)
    assert arrows(build(rows)) == {
        ("cart", "db", "blocked", "tcp/80"),
        ("job", "web", "seen", "tcp/80"),
    }


def test_traffic_is_held_against_the_rules():
    contracts = [
        protect(
            "web-1",
            "web",
            ("in", "customers", "tcp", 80),
            ("out", "db", "tcp", [3300, 3309]),
            ("out", "db", "tcp", 22),
            ("in", None, "icmp"),
        ),
        protect("db", "db", ("in", "web", "tcp", [3300, 3309])),
    ]
    links = [
        link(LAPTOP, WEB),
        link(WEB, DB, 3306),
        link(WEB, DB, 22, answered=False),
        link(DB, WEB, 25, answered=False),
    ]
    alerts = [alert(DB, WEB, 25), alert("8.8.8.8", DB, 3306, verdict="logged")]
    graph = build(Rows(PORTS, contracts, links, alerts))
    assert arrows(graph) == {
        # It has a box of its own, and as a customer it uses their rule.
        ("pc", "web", "seen", "tcp/80"),
        ("web", "db", "seen", "tcp/3306"),
        ("web", "db", "unanswered", "tcp/22"),
        ("web", "db", "allowed", "tcp/22"),
        ("anyone", "web", "allowed", "icmp"),
        ("db", "web", "blocked", "tcp/25"),
        ("customers", "db", "audited", "tcp/3306"),
    }
    assert {key.name: s.coverage for key, s in graph.services.items()} == {
        "web": "partly",
        "db": "redirected",
        "pc": "unwatched",
        "anyone": None,
        "customers": None,
    }
    near = graph.around(Key(Origin.PORTS, "pc"))
    assert members(near) == {"pc": ["pc"], "web": ["web-1", "web-2"]}
    assert arrows(near) == {("pc", "web", "seen", "tcp/80")}


def test_a_connection_that_both_ends_report_counts_once():
    links = [
        link(WEB, DB, count=5),
        link(WEB, DB, at="db", count=4),
        link(WEB_2, DB, at="db", count=2, last_seen="2027-02-02T00:00:00Z"),
    ]
    (arrow,) = build(Rows(PORTS, links=links)).arrows
    assert (arrow.count, arrow.last_seen) == (7, "2027-02-02T00:00:00Z")


COPY, OFF = {"action": "forward"}, {"admin_state_up": False, "status": "DOWN"}


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ([[], []], "unwatched"),
        ([[{}], [{}, COPY]], "redirected"),
        ([[{"direction": "ingress"}, {"direction": "egress"}]], "redirected"),
        ([[{}, OFF]], "redirected"),
        ([[COPY], [{}]], "copied"),
        ([[COPY, {"flow": "tcp"}]], "copied"),
        ([[{}], []], "partly"),
        ([[{"flow": "tcp"}]], "partly"),
        ([[{"exclude": ["tcp"]}]], "partly"),
        ([[{"direction": "ingress"}]], "partly"),
        ([[COPY | {"max_kbps": 8}]], "partly"),
        ([[{}], [{}, {"status": "ERROR"}]], "inactive"),
        ([[{"status": "A_LATER_ONE"}]], "inactive"),
        ([[OFF]], "inactive"),
    ],
)
def test_a_service_looks_no_better_than_its_worst_port(ports, expected):
    own = PORTS[: len(ports)]
    contracts = [
        contract(at["id"], **terms)
        for at, some in zip(own, ports, strict=True)
        for terms in some
    ]
    (service,) = build(Rows(own, contracts)).services.values()
    assert service.coverage == expected


def test_ports_that_no_policy_names_are_grouped():
    ports = [
        *(port(id, f"10.0.0.{n}", tags=["shop"]) for n, id in enumerate("abc")),
        port("s3", "10.0.1.1"),
        port("tagged", "10.0.1.2", name="", tags=["queue"]),
        port("bare", "10.0.1.3", name=""),
        port("spare", "10.0.1.4", device_id="", device_owner=""),
        port("dhcp", "10.0.1.5", device_owner="network:dhcp"),
    ]
    names = {"a": "web-1", "b": "web02", "c": "cart"}
    servers = [{"id": f"vm-of-{id}", "name": name} for id, name in names.items()]
    rows = Rows(ports, servers=servers)
    assert members(build(rows)) == {
        "web": ["web-1", "web02"],
        **{name: [name] for name in ("cart", "s3", "10.0.1.3")},
        "queue": ["10.0.1.2"],
    }
    assert members(build(rows, Grouping.TAG))["shop"] == ["cart", "web-1", "web02"]
    assert {"web-1", "web02", "10.0.1.2"} < members(build(rows, Grouping.VM)).keys()


def test_a_vm_cannot_pass_for_the_policys_service_by_its_name():
    ports = [*PORTS[:3], port("rogue", LAPTOP, name="web")]
    rows = Rows(ports, [protect("db", "db")], alerts=[alert(LAPTOP, DB)])
    graph = build(rows)
    assert graph.arrows[0].client == Key(Origin.PORTS, "web")
    assert len(graph.services[Key(Origin.POLICY, "web")].members) == 2


@pytest.mark.parametrize(
    ("address", "at", "expected"),
    [
        (DB, "web-1", "db"),
        (DB, "far", "twin"),
        (LAPTOP, "far", "pc"),
        (DB, "a-deleted-port", "private"),
        ("203.0.113.9", "web-1", "db"),
        ("10.0.0.99", "web-1", "balancer"),
        ("fd00::9", "web-1", "six"),
        ("10.0.0.53", "web-1", "network"),
        ("169.254.169.254", "web-1", "network"),
        ("224.0.0.18", "web-1", "multicast"),
        ("192.168.7.7", "web-1", "private"),
        ("8.8.8.8", "web-1", "outside"),
    ],
)
def test_an_address_is_that_of_the_nearest_port_or_else_folded(address, at, expected):
    pairs = [{"ip_address": "10.0.0.99/32"}, {"ip_address": "0.0.0.0/0"}]
    ports = [
        *PORTS,
        port("far", "10.0.0.7", network_id="other"),
        port("twin", DB, network_id="other"),
        port("vip", "10.0.0.99", device_id="", device_owner=""),
        port("balancer", "10.0.0.8", allowed_address_pairs=pairs),
        port("six", "FD00:0::9"),
        port("dhcp", "10.0.0.53", device_owner="network:dhcp"),
    ]
    floating = [{"floating_ip_address": "203.0.113.9", "port_id": "db"}]
    rows = Rows(ports, links=[link(WEB, address, at=at)], floating_ips=floating)
    assert build(rows).arrows[0].server.name == expected


def test_no_alert_of_the_project_is_lost_and_none_of_a_providers_is_drawn():
    vague = [alert(None, None), alert(DB, WEB, rule="unseen")]
    gone = alert("10.0.0.77", DB, src_service="batch")
    foreign = alert(WEB, DB) | {"port_id": "another-projects"}
    contracts = [protect("db", "db"), contract("another-projects")]
    graph = build(Rows(PORTS, contracts, alerts=[*vague, gone, foreign]))
    assert arrows(graph) == {("batch", "db", "blocked", "tcp/80")}
    assert graph.undrawn == vague


def drawn(graph):
    return ElementTree.fromstring(
        picture.svg(
            graph,
            lambda s: Caption(s.key.name, [s.key.name], f"?{s.key.name}"),
            lambda a: Caption(a.client.name, [a.server.name]),
        )
    )


def test_users_text_stays_text():
    name = '"><script>alert(1)</script>\x00'
    graph = build(Rows([port("p", WEB, name=name)], links=[link(WEB, WEB, at="p")]))
    root = drawn(graph)
    tags = {element.tag for element in root.iter()}
    assert tags == {"svg", "a", "g", "title", "path", "rect", "text"}
    assert root.find("a/title").text == name.replace("\0", r"\x00")


def test_no_two_of_a_hundred_boxes_overlap():
    chance = random.Random(1)
    addresses = [f"10.0.0.{number}" for number in range(100)]
    ports = [port(f"{n}-service", address) for n, address in enumerate(addresses)]
    pairs = (sorted(chance.sample(addresses[:80], 2)) for _ in range(120))
    graph = build(Rows(ports, links=[link(*pair) for pair in pairs]))
    assert {service.coverage for service in graph.services.values()} == {
        Coverage.UNWATCHED
    }
    root = drawn(graph)
    boxes = [
        [float(rect.get(name)) for name in ("x", "y", "width", "height")]
        for rect in root.findall("a/rect")
    ]
    assert len(boxes) == 100
    left, top, width, height = map(float, root.get("viewBox").split())
    for x, y, w, h in boxes:
        assert left < x < x + w < left + width and top < y < y + h < top + height
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(boxes, 2):
        assert x + w < x2 or x2 + w2 < x or y + h < y2 or y2 + h2 < y


def test_a_dns_name_gives_its_service_the_traffic_of_its_addresses():
    web = protect(
        "web-1",
        "web",
        ("out", "pay", "tcp", 443),
        ("out", "own", "tcp", 22),
        services=SERVICES | {"office": ["192.0.2.0/24"]},
    )
    web["rules"]["names"] = {"pay": ["pay.example"], "own": ["db.internal"]}
    links = [
        link(WEB, "192.0.2.7", 443, dst_service="pay"),
        link(WEB, DB, 22, dst_service="own"),
    ]
    refused = alert(WEB, "8.8.8.8", 53, rule="lookup", protocol="udp", request="x.test")
    graph = build(Rows(PORTS, [web], links, [refused]))
    assert arrows(graph) == {
        ("web", "pay", "seen", "tcp/443"),
        # A port stays in its box, and the name's rule has been used all the same.
        ("web", "db", "seen", "tcp/22"),
        ("web", "customers", "blocked", "udp/53"),
    }
    assert graph.services[Key(Origin.POLICY, "pay")].hosts == ["pay.example"]


def test_an_arrow_tells_what_is_read_on_each_of_its_channels():
    web = protect("web-1", "web", ("in", None, "tcp", 443), ("in", None, "tcp", 22))
    scope = {"direction": "in", "protocol": "http"}
    web["rules"]["speaks"] = [scope | {"port": 443, "keys": ["file:web"]}]
    web["rules"]["requests"] = [scope | {"action": "grpc", "target": "/a.B/C"}]
    links = [link(DB, WEB, 443), link(DB, WEB, 22)]
    (arrow,) = build(Rows(PORTS, [web], links)).arrows
    assert arrow.spoken == {("tcp", (443,)): [("http", True), ("grpc", False)]}


def test_a_capture_does_not_make_a_port_watched():
    graph = build(Rows(PORTS, [contract("db", action="capture")]))
    assert graph.services[Key(Origin.PORTS, "db")].coverage == "unwatched"
