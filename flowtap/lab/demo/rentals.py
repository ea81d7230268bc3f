"""The story of the DVD store: each attack without the policy, and then with it."""

import collections
from pathlib import Path

import prettytable

from flowtap.lab import processes
from flowtap.lab.demo.telling import (
    gate_with,
    heading,
    require,
    say,
    show,
    store_policy,
)
from flowtap.lab.store.attacks import ATTACKS, USERS, Attack, Intruder
from flowtap.lab.store.deployment import NODES, Store
from flowtap.lab.store.services import DEPOSIT, PRICE, ROUTES

POLICY = "dvd-store.dl"


def _in_words(changes: dict[str, int]) -> str:
    return ", ".join(f"{k} {v:+}" for k, v in changes.items()) or "nothing changed"


def rent_and_return(store: Store) -> None:
    before = store.state()
    store.rent("alice", 7)
    changes = store.changes(before)
    say(f"Alice rents DVD 7:  {_in_words(changes)}")
    rented = {"alice's balance": -PRICE, "stock of DVD 7": -1, "shipments": 1}
    require(changes == rented, "Alice would be billed once and get her DVD")
    before = store.state()
    store.ask("dvd-return", user="alice", dvd=7)
    changes = store.changes(before)
    say(f"She returns it:     {_in_words(changes)}")
    returned = {"alice's balance": DEPOSIT, "stock of DVD 7": 1}
    require(changes == returned, "Alice would get her deposit back")


def attempt(store: Store, attack: Attack) -> tuple[dict[str, int], str]:
    """Run an attack under a policy. Return what it changed, and its alert."""
    seq = max((alert.seq for alert in store.client.alerts()), default=0)
    changes = attack.run(store)

    def alerts() -> list[str]:
        return [
            f"{alert.verdict}: {alert.request or alert.rule} to {alert.dst_service}"
            for alert in store.client.alerts(since_seq=seq)
            # Connections from before the policy are reset, with alerts of their own.
            if alert.src_service == attack.service and alert.severity != "low"
        ]

    processes.holds_within(60, lambda: bool(alerts()))
    return changes, next(iter(alerts()), "")


class Rentals:
    def __init__(self, store: Store, policies: Path, engine: str) -> None:
        self._store = store
        self.policy = policies / POLICY
        self._before: dict[Attack, str] = {}
        self._engine = engine

    def unprotected(self) -> None:
        store = self._store
        for name, node in NODES.items():
            say(f"{name:<16} node {node}  {store.addresses[name]}")
        heading("Business as usual")
        for user in USERS:
            if f"{user}'s balance" not in store.state():
                store.ask("user-create", user=user)
        rent_and_return(store)
        heading("Attacks from inside each service, with no policy")
        for attack in ATTACKS:
            changes = attack.run(store)
            require(changes, f"this would succeed: {attack}")
            self._before[attack] = _in_words(changes)
            say(f"{attack}: {self._before[attack]}")

    def protected(self, stored: bool = False) -> None:
        """With ``stored``, the policy stays in the cloud and restores its contracts."""
        store = self._store
        heading(f"The policy, enforced inline by {gate_with(self._engine)}")
        if stored:
            store_policy(store.lab, self.policy)
        else:
            root = self.policy.parents[1]
            apply = ("ftc", "apply", "--wait", str(self.policy.relative_to(root)))
            show(store.lab, "demo", root, *apply, brief=True)
        heading("Business as usual, under the policy")
        rent_and_return(store)

        heading("The same attacks, judged by the victims' own state")
        table = prettytable.PrettyTable(["Attack", "No policy", "Policy", "Alert"])
        table.align, table.max_width = "l", 30
        for attack in ATTACKS:
            changes, alert = attempt(store, attack)
            require(not changes, f"this would change nothing: {attack} ({changes})")
            require(alert, f"this would raise an alert: {attack}")
            table.add_row([attack, self._before[attack], _in_words(changes), alert])
        say(table.get_string())
        self._refusal()
        heading("The store still works")
        rent_and_return(store)
        if self._engine != "none":
            self._logs()

    def _refusal(self) -> None:
        heading("What dvd-return is told when it bills Bob")
        answer = Intruder(self._store, "dvd-return").charge("bob")
        require(answer.startswith(b"HTTP/1.1 403 "), "the answer would be a 403")
        say("\n".join(answer.decode().splitlines()))

    def _logs(self) -> None:
        # Nobody signs up under the policy.
        asked = {path for paths in ROUTES.values() for path in paths}
        asked -= set(ROUTES["user-create"])
        processes.holds_within(processes.patience(), lambda: asked <= set(self._read()))
        heading(f"The requests in {self._engine.title()}'s log, from both ends' ports")
        logged = self._read()
        for path, count in sorted(logged.items()):
            say(f"{count:>3}  POST {path}")
        require(asked <= set(logged), "the engine would log the honest requests")

    def _read(self) -> collections.Counter[str]:
        """How often the engine has logged each path with a success."""
        project = self._store.client.connection.current_project_id
        paths: list[str] = []
        for daemon in self._store.daemons:
            zeek, eve = (daemon.records(project, log) for log in ("http", "eve"))
            paths += (r["uri"] for r in zeek if r.get("status_code") == 200)
            events = (r["http"] for r in eve if r["event_type"] == "http")
            paths += (r["url"] for r in events if r.get("status") == 200)
        return collections.Counter(paths)
