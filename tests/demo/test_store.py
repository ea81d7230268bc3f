"""The DVD store under attack, judged by its database and queue."""

import collections
import concurrent.futures
import contextlib
import json
import os
import pathlib
import random
import re
import time

import pytest

from flowtap.lab.demo.rentals import POLICY, Rentals, attempt, rent_and_return
from flowtap.lab.store.attacks import ATTACKS, USERS
from flowtap.lab.store.backends import DVDS
from flowtap.lab.store.deployment import Store
from flowtap.lab.store.services import PRICE
from tests.demo.disguises import DISGUISES
from tests.harness import switch
from tests.harness.waiting import eventually

POLICIES = pathlib.Path(__file__).parents[2] / "policies"
RENTALS = int(os.environ.get("FLOWTAP_RENTALS", "300"))
CUSTOMERS = 50
REQUEST_RULES = r"(?m)^(may_request|only_while|must_match)\(.*"


@pytest.fixture(scope="module")
def store(lab):
    with contextlib.closing(Store(lab)) as made:
        for user in USERS:
            made.ask("user-create", user=user)
        yield made


def ftc(store, *words):
    done = store.lab.run(["ftc", *map(str, words)], user="demo")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def applied(store, policy, *options):
    ftc(store, "apply", "--wait", *options, policy)
    try:
        yield
    finally:
        withdraw(store)


def withdraw(store):
    for contract in store.client.flowtaps():
        store.client.delete_flowtap(contract)
    switch.assert_no_contracts(*store.lab.nodes())


def observations(store, since):
    project = store.client.connection.current_project_id
    return "".join(
        json.dumps(record) + "\n"
        for daemon in store.daemons
        for record in daemon.records(project, "flowtap_requests")
        if record["ts"] >= since
    )


def assert_the_demo_blocks_each_attack(store, capsys, engine):
    def unseen():
        counts = collections.Counter()
        for alert in store.client.alerts(rule="unseen"):
            counts[alert.port_id] += alert.count
        return counts

    before, story = unseen(), Rentals(store, POLICIES, engine)
    story.unprotected()
    try:
        story.protected()
    finally:
        withdraw(store)
    told = capsys.readouterr().out
    assert told.count("nothing changed") == told.count("blocked:") == len(ATTACKS)
    assert "HTTP/1.1 403 " in told
    # The services' pooled connections are older than the policy.
    assert set((unseen() - before).values()) == {1}
    assert (re.search(r"\d  POST /charges", told) is None) == (engine == "none")


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("zeek", marks=pytest.mark.zeek),
        pytest.param("suricata", marks=pytest.mark.slow),
    ],
)
def test_an_engine_logs_the_requests_and_changes_no_verdict(store, capsys, engine):
    with store.guarded(engine):
        assert_the_demo_blocks_each_attack(store, capsys, engine)


class TestTheGateAlone:
    @pytest.fixture(scope="class", autouse=True)
    def guard(self, store):
        with store.guarded("none"):
            yield

    def test_the_demo_blocks_each_attack(self, store, capsys):
        assert_the_demo_blocks_each_attack(store, capsys, "none")

    @pytest.mark.slow
    def test_no_disguise_gets_an_attack_through(self, store):
        harmless = [str(attack) for attack in DISGUISES if not attack.run(store)]
        assert not harmless
        with applied(store, POLICIES / POLICY):
            outcomes = {str(attack): attempt(store, attack) for attack in DISGUISES}
            rent_and_return(store)
        assert {
            name: (changes, alert)
            for name, (changes, alert) in outcomes.items()
            if changes or not alert.startswith("blocked")
        } == {}

    @pytest.mark.slow
    def test_audit_mode_logs_each_attack_and_blocks_none(self, store):
        with applied(store, POLICIES / POLICY, "--mode", "audit"):
            store.restart_services()
            for attack in ATTACKS:
                changes, alert = attempt(store, attack)
                assert changes and alert.startswith("logged"), str(attack)

    @pytest.mark.slow
    def test_a_suggested_policy_passes_honest_traffic_and_no_other(self, store):
        since, watching = time.time(), store.directory / "observe.dl"
        # The services and their ports, and no rule about any request.
        watching.write_text(re.sub(REQUEST_RULES, "", (POLICIES / POLICY).read_text()))
        with applied(store, watching, "--mode", "audit"):
            store.restart_services()
            store.ask("user-create", user="carol")
            rent_and_return(store)
        suggested, seen = store.directory / "suggested.dl", store.directory / "seen.log"

        def suggest():
            seen.write_text(observations(store, since))
            ftc(store, "suggest", seen, "--policy", watching, "-o", suggested)
            assert "/restocks" in suggested.read_text()

        eventually(suggest, pause=2)
        with applied(store, suggested):
            store.ask("user-create", user="dave")
            rent_and_return(store)
            stopped = {a.deed for a in ATTACKS if not a.run(store)}
        # Traffic shows what is asked, and not why: integrity rules are the author's.
        assert stopped == {
            "connects to the database",
            "bills Bob",
            "reads a user",
            "consumes from the queue",
        }

    @pytest.mark.slow
    @pytest.mark.timeout(600 + RENTALS // 2)
    def test_honest_rentals_are_never_blocked(self, store):
        rng = random.Random(1)
        users = [f"user{n}" for n in range(CUSTOMERS)]
        orders = [(rng.choice(users), rng.choice(DVDS)) for _ in range(RENTALS)]
        with applied(store, POLICIES / POLICY):
            store.restart_services()
            for user in users:
                store.ask("user-create", user=user)
            store.rent(*orders[0])
            time.sleep(5)  # For the alerts about connections from before the policy.
            seq = max((alert.seq for alert in store.client.alerts()), default=0)
            before, start = store.state(), time.monotonic()

            def rent(order):
                store.ask("contract-update", user=order[0], dvd=order[1])

            with concurrent.futures.ThreadPoolExecutor(CUSTOMERS) as customers:
                list(customers.map(rent, orders))
            store.wait_for_shipments(before["shipments"] + RENTALS)
            print(f"{RENTALS} rentals in {time.monotonic() - start:.0f} s")
            time.sleep(5)
            # The services try again after a reset, so the books alone would not tell.
            assert [a.to_dict() for a in store.client.alerts(since_seq=seq)] == []
        books = collections.Counter(shipments=RENTALS)
        for user, dvd in orders:
            books.subtract({f"{user}'s balance": PRICE, f"stock of DVD {dvd}": 1})
        assert store.changes(before) == dict(books)
