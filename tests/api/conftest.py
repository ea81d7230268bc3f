"""Users with a network each, whose ports and contracts go after every test."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.cloud import Bus, Node, User


@pytest.fixture(scope="package")
def users(lab):
    users = {name: User(lab, name) for name in ("admin", "demo", "alt-demo")}
    for user in users.values():
        user.network_id = user.network()
    yield users
    for user in users.values():
        user("DELETE", f"/networks/{user.network_id}")


@pytest.fixture(autouse=True)
def _delete_ports(lab, users):
    yield
    ids = [id for user in users.values() for id in user.made]
    for user in users.values():
        user.made.clear()
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda id: users["admin"].send("DELETE", f"/ports/{id}"), ids
        )
        assert {reply.status_code for reply in replies} <= {204, 404}
    for user in users.values():
        while user.monitors:
            reply = users["admin"].send("DELETE", user.monitors.pop().path)
            assert reply.status_code in (204, 404), reply.text
    # So every test also shows that nothing outlives its ports.
    for table, column in [
        ("flowtaps", "src_port_id"),
        ("flowtap_ports", "port_id"),
        ("flowtap_members", "port_id"),
        ("flowtap_channels", "src_port_id"),
        ("flowtap_involvements", "src_port_id"),
    ]:
        assert not lab.sql(f"SELECT * FROM {table} WHERE {column} IN %s", [["", *ids]])
    assert not lab.sql(
        "SELECT id FROM standardattributes WHERE resource_type = 'flowtaps'"
        " AND id NOT IN (SELECT standard_attr_id FROM flowtaps)"
    )


@pytest.fixture
def admin(users):
    return users["admin"]


@pytest.fixture
def demo(users):
    return users["demo"]


@pytest.fixture
def other(users):
    return users["alt-demo"]


@pytest.fixture(scope="package")
def reader(lab):
    return User(lab, "demo-reader")


@pytest.fixture(scope="package")
def daemon(lab):
    return User(lab, "monitor")


@pytest.fixture(scope="package")
def bus(lab):
    bus = Bus(lab)
    yield bus
    bus.close()


@pytest.fixture
def nodes(lab, bus, admin):
    nodes = [Node(lab, bus, admin, f"192.0.2.{number}") for number in (1, 2, 3)]
    yield nodes
    for node in nodes:
        node.remove()
