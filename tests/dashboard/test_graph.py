"""The service graph in a browser: of real traffic, and of a hundred services."""

import contextlib
import itertools
import random
import time
import uuid

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select

from flowtap.lab.demo.rentals import POLICY, attempt, rent_and_return
from flowtap.lab.store.attacks import ATTACKS, USERS
from flowtap.lab.store.deployment import Store
from tests.dashboard.browser import PANEL
from tests.demo.test_store import POLICIES, applied
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

GRAPH = f"{PANEL}graph/"
MARKUP = '<img src=x onerror="alert(1)">'
TIERS = {"gateway": 5, "front": 14, "api": 30, "worker": 26, "store": 20, "tool": 5}
TOPICS = "account basket billing catalog mail order review search stock user".split()  # noqa: SIM905


def arrows(browser, kind):
    script = (
        "return [...document.querySelectorAll(arguments[0])]"
        ".map(each => [each.dataset.client, each.dataset.server])"
    )
    found = browser.driver.execute_script(script, f"svg .flowtap-{kind}")
    return {tuple(key.partition(":")[2] for key in ends) for ends in found}


def states(browser):
    names, words = (
        browser.texts(f"#flowtap-graph-services td:nth-child({n})") for n in (1, 2)
    )
    return dict(zip(names, words, strict=True))


def test_pods_show_in_the_graph_and_among_the_alerts(lab, client, site, browser):
    seen = {
        "pod": "shop/cart-1",
        "pod_uid": str(uuid.uuid4()),
        "protocol": "tcp",
        "pod_service": "cart",
        "src_service": "cart",
        "src_ip": "10.244.0.5",
        "dst_ip": site.web.ip,
        "first_seen": time.time(),
        "last_seen": time.time(),
    }
    alert = seen | {"series": "1", "verdict": "blocked", "dst_port": 22, "node": MARKUP}
    client.report_pods([alert], [seen | {"dst_port": 80}])
    try:
        browser.open(GRAPH)
        assert ("cart", "site-web") in arrows(browser, "seen") & arrows(
            browser, "blocked"
        )
        assert states(browser)["cart"] == "Pods"
        browser.open(f"{PANEL}alerts/?pod=shop/cart-1")
        assert "shop/cart-1" in browser.texts("#alerts tbody")[0]
        assert "quarantine" not in browser.driver.page_source
        (stored,) = client.alerts(pod="shop/cart-1")
        browser.open(f"{PANEL}alerts/{stored.id}/")
        assert MARKUP in browser.texts("body")[0]
    finally:
        for table in ("flowtap_links", "flowtap_alerts"):
            lab.sql(f"DELETE FROM {table} WHERE pod_uid = %s", [seen["pod_uid"]])


@pytest.fixture(scope="class")
def store(lab):
    with contextlib.closing(Store(lab)) as made:
        for user in USERS:
            made.ask("user-create", user=user)
        yield made


class TestTheStore:
    @pytest.fixture(
        params=[pytest.param("zeek", marks=pytest.mark.zeek), "suricata", "none"]
    )
    def engine(self, request, lab, store):
        with store.guarded(request.param), applied(store, POLICIES / POLICY):
            store.restart_services()
            yield request.param
        ports = [vm.port_id for vm in store.vms.values()]
        for table in ("flowtap_links", "flowtap_alerts"):
            lab.sql(f"DELETE FROM {table} WHERE port_id IN %s", [ports])

    def test_traffic_and_attacks_show_to_their_project(
        self, lab, store, engine, browser
    ):
        rent_and_return(store)
        for attack in ATTACKS[0], ATTACKS[2]:
            assert attempt(store, attack)[1].startswith("blocked")
        expected = {
            ("customers", "contract-update"),
            ("contract-update", "user-update"),
            ("dvd-update", "shipping"),
            ("dvd-return", "user-update"),
        }
        if engine != "suricata":
            # A consumer, whose connection stays open.
            expected.add(("dvd-update", "queue"))

        def shown():
            browser.open(GRAPH)
            assert arrows(browser, "seen") >= expected

        eventually(shown, pause=3)
        browser.screenshot(f"graph-{engine}")
        blocked = {("shipping", "database"), ("dvd-return", "user-update")}
        assert arrows(browser, "blocked") == blocked
        assert ("shipping", "database") not in arrows(browser, "seen")
        assert ("customers", "user-create") in arrows(browser, "allowed")
        assert states(browser)["database"] == "Redirected"
        assert states(browser)["customers"] == "Not watched"
        assert "request: POST /charges" in browser.text("#flowtap-graph-traffic")

        browser.follow(".flowtap-blocked[data-client='policy:dvd-return'] text")
        assert "POST /charges" in browser.text() and "shipping" not in browser.text()

        server = store.addresses["shipping"]
        command = ["openstack", "flowtap", "link", "list", "--dst-ip", server]
        command += ["--since", "1h", "--answered", "-f", "value"]
        own, others = (lab.run(command, user=user) for user in ("demo", "alt-demo"))
        assert f"{store.addresses['dvd-update']} {server} tcp 80 True" in own.stdout
        assert (others.returncode, others.stdout) == (0, "")
        # An admin may read every project's rows, but the page is about one.
        for stranger in ("alt-demo", "admin"):
            browser.log_in(stranger)
            browser.open(GRAPH)
            assert browser.find("#flowtap-graph-options")
            assert "shipping" not in browser.driver.page_source
            assert not browser.all(".flowtap-link, .alert-warning, .alert-danger")


@pytest.fixture(scope="class")
def hundred(lab):
    """Each tier calls the next. Gives the pairs; the first was two days ago."""
    api, chance = lab.connect("alt-demo").network, random.Random(7)
    tiers = [
        [f"{TOPICS[n % 10]}-{tier}-{'abc'[n // 10]}" for n in range(count)]
        for tier, count in TIERS.items()
    ]
    tiers[-1][-1] = MARKUP
    pairs = [
        (client, server)
        for tier, following in itertools.pairwise(tiers[:5])
        for client in tier
        for server in chance.sample(following, 2)
    ]
    pairs.append((tiers[0][0], MARKUP))
    network = api.create_network(is_port_security_enabled=False)
    api.create_subnet(
        network_id=network.id, cidr="10.9.0.0/24", ip_version=4, is_dhcp_enabled=False
    )
    body = {"network_id": network.id, "device_owner": "compute:nova"}
    made = api.create_ports([body | {"name": n} for tier in tiers for n in tier])
    ports = {port.name: port for port in made}
    ids = [port.id for port in ports.values()]
    for number, pair in enumerate(pairs):
        client, server = (ports[name] for name in pair)
        ends = (port.fixed_ips[0]["ip_address"] for port in (client, server))
        lab.sql(
            "INSERT INTO flowtap_links SET id = %s, project_id = %s, port_id = %s,"
            " src_ip = %s, dst_ip = %s, protocol = 'tcp', dst_port = 80, count = 3,"
            " provider = 0, answered = 1, first_seen = '2020-01-01',"
            " last_seen = UTC_TIMESTAMP() - INTERVAL %s DAY",
            [str(uuid.uuid4()), client.project_id, client.id, *ends, 2 * (not number)],
        )
    yield pairs
    lab.sql("DELETE FROM flowtap_links WHERE port_id IN %s", [ids])
    # Only an admin or Nova may delete an instance's port.
    admin = lab.connect("admin").network
    for port_id in ids:
        admin.delete_port(port_id)
    api.delete_network(network)


class TestAHundredServices:
    @pytest.fixture
    def page(self, hundred, browser):
        browser.log_in("alt-demo")
        browser.open(GRAPH)
        return browser

    def test_the_window_and_the_tables(self, hundred, page):
        page.screenshot("graph-100")
        assert arrows(page, "seen") == set(hundred[1:])
        assert len(states(page)) == 100 and states(page)[MARKUP] == "Not watched"
        assert not page.all("#flowtap-graph img")
        Select(page.find("[name=since]")).select_by_value("7d")
        page.follow("#flowtap-graph-options [type=submit]")
        assert arrows(page, "seen") == set(hundred)
        assert len(page.all("#flowtap-graph-traffic tbody tr")) == len(hundred)
        page.open(f"{GRAPH}?since=x&group=y&focus=z")
        assert "not in the graph" in page.text() and len(states(page)) == 100

    def test_search_and_focus(self, hundred, page):
        name = hundred[20][1]
        own = {pair for pair in hundred[1:] if name in pair}
        page.find("#flowtap-graph-search").send_keys(name.upper())
        assert arrows(page, "link.flowtap-picked") == own
        assert len(page.all("tr[data-client]:not([hidden])")) == len(own)
        page.screenshot("graph-100-search")
        page.find("#flowtap-graph-search").send_keys(Keys.ENTER)
        page.find(f"#flowtap-graph[data-focus$='{name}']")
        page.until(lambda: arrows(page, "seen") == own)
        page.screenshot("graph-100-focus")
        neighbour = hundred[20][0]
        page.follow(f"svg [data-service='ports:{neighbour}']")
        assert f"Showing {neighbour} and its neighbours" in page.text()

    def test_zoom_and_pan(self, page):
        canvas = page.find("#flowtap-graph-canvas")
        box = page.find("svg [data-service] rect")
        assert box.rect["height"] >= 19, "the names are too small to read"
        page.click("[data-zoom=fit]")
        picture = page.find("svg.flowtap-graph")
        assert all(picture.rect[n] <= canvas.rect[n] for n in ("width", "height"))
        page.screenshot("graph-100-fit")
        small = box.rect["width"]
        for _ in range(5):
            page.click("[data-zoom=in]")
        before = box.rect
        assert before["width"] > 2.5 * small
        drag = ActionChains(page.driver).click_and_hold(canvas)
        drag.move_by_offset(-40, -30).release().perform()
        moved = box.rect["x"] - before["x"], box.rect["y"] - before["y"]
        assert moved == pytest.approx((-40, -30), abs=2)
