"""The facts of a cloud that runs the DVD store."""

from ftc import policy
from ftc.compile import verdict
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.facts import snapshot
from ftc.scope import Scope
from tests.unit.ftc.samples import POLICIES, port

PARTS = (
    *("contract-update", "user-update", "user-create", "dvd-update", "dvd-return"),
    *("shipping", "database", "queue"),
)
ADDRESSES = {name: f"10.0.0.{n}" for n, name in enumerate(PARTS, 11)}
TEXT = (POLICIES / "dvd-store.dl").read_text()


def cloud(addresses=ADDRESSES, tags=None, mode="inline", selection="local"):
    """Each port's id is its name, and its tag unless ``tags`` gives another."""
    tags = {name: name for name in addresses} | (tags or {})
    return {
        "neutronv2:ports": [*map(port, addresses), port("dhcp", owner="network:dhcp")],
        "neutronv2:fixed_ips": [
            (name, address, "subnet")
            for name, address in {**addresses, "dhcp": "10.0.0.2"}.items()
        ],
        "neutronv2:dns_nameservers": [],
        "flowtap:port_tags": list(tags.items()),
        "flowtap:monitors": [("m1", "guard", "shop", "False")],
        "flowtap:monitor_settings": [("m1", mode, "vlan", selection)],
    }


def decide(text=TEXT, facts=None):
    program = policy.from_text(text, "store")
    return verdict.decide(program, facts or cloud(), {"store": "store"})


def filled(text=TEXT, facts=None):
    """With the rules as a monitor gets them."""
    return decide(text, facts).without_books(["store"])


def in_force(said):
    """The contracts and books that a cloud holds once ``said`` is applied."""
    contracts = [Stored(f"c{n}", c, "ACTIVE") for n, c in enumerate(said.contracts)]
    return contracts, [StoredBook("b", "shop", *book) for book in said.books.items()]


def saved(said, facts):
    contracts, books = in_force(said)
    state = snapshot.Snapshot(facts, Scope("shop"), contracts, books=books)
    return snapshot.dumps(state)
