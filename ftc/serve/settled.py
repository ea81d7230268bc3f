"""A policy whose plan is carried out, and the small changes that keep it so."""

from collections.abc import Collection
from typing import NamedTuple

from flowtap.client.api import Client
from ftc.cloud.apply import Outcome, apply
from ftc.compile.books import BookChange
from ftc.compile.contract import Stored, Uncovered
from ftc.compile.plan import Plan
from ftc.compile.verdict import Verdict
from ftc.facts import neutron
from ftc.scope import Scope
from ftc.serve.mirror import Mirror, News
from ftc.serve.status import Census
from ftc.stored.roster import Roster


class Settled(NamedTuple):
    owner: str
    said: Verdict
    roster: Roster
    census: Census
    refused: Collection[Uncovered]
    reads_tags: bool
    has_book: bool

    def follow(
        self, client: Client, scope: Scope, mirror: Mirror, news: News
    ) -> list[Stored] | None:
        """Serve new replicas, and return the contracts that were made for them.

        None means that the policy must be evaluated and planned as a whole.
        """
        roster = self.roster
        for id in sorted(news.ports):
            if not roster.follow(id, neutron.of_port(mirror.ports.get(id))):
                return None
        touched = news.ports | news.sources
        changes = Plan(
            scope, (self.owner,), unchanged=mirror.owned(self.owner, touched)
        )
        missing = {each for id in touched for each in roster.wanted.get(id, ())}
        for stored in changes.unchanged:
            if stored.contract not in missing:
                return None
            missing.remove(stored.contract)
        changes.create = sorted(missing, key=repr)
        if self.reads_tags:
            ports = (mirror.ports[id] for id in touched if id in mirror.ports)
            changes.tags = {port["id"]: tuple(sorted(port["tags"])) for port in ports}
        if not self._write_book(mirror):
            return None
        outcome = apply(client, changes, timeout=0)
        self.census.renew(
            touched, [*changes.unchanged, *outcome.created], mirror.running
        )
        return outcome.created if len(outcome.created) == len(missing) else None

    def _write_book(self, mirror: Mirror) -> bool:
        book, sets = mirror.book(self.owner), self.roster.sets
        if book is None or not self.has_book:
            return book is None and not self.has_book
        if book.sets.keys() != sets.keys():
            return False
        if grown := BookChange(book.project_id, self.owner, book, sets).first():
            mirror.amend(book, grown)
        return True


def is_final(changes: Plan, outcome: Outcome, current: Collection[Stored]) -> bool:
    """Whether another try at the same plan would do nothing more."""
    failing = (stored.as_uncovered() for stored in current if stored.idle)
    return not (outcome.held or set(outcome.uncovered) - {*changes.refused, *failing})
