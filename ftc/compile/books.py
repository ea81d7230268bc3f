"""The changes that take the address books that exist to those that a policy wants."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from flowtap.model.rules import books
from flowtap.model.rules.books import Sets
from ftc.compile.contract import Contract, rules_text


class StoredBook(NamedTuple):
    id: str
    project_id: str
    owner: str
    sets: Sets


class BookChange(NamedTuple):
    project_id: str
    owner: str
    old: StoredBook | None
    #: None if no contract is to need the book.
    new: Sets | None

    @property
    def old_sets(self) -> Sets:
        return self.old.sets if self.old else {}

    def first(self) -> dict[str, tuple[str, ...]]:
        """What must be written before the contracts, which may name new sets.

        A set that is to go keeps the addresses that no other wants, for the contracts
        that still name it.
        """
        new, old = self.new or {}, self.old_sets
        gone = old.keys() - new.keys()
        wanted = {text for texts in new.values() for text in texts} if gone else set()
        left = {name: tuple(t for t in old[name] if t not in wanted) for name in gone}
        return {n: texts for n, texts in {**left, **new}.items() if old.get(n) != texts}

    def differences(self) -> Iterator[tuple[str, list[str], list[str]]]:
        """Each set that gains or loses addresses, with those."""
        new, old = self.new or {}, self.old_sets
        for name in sorted({name for name, _ in new.items() ^ old.items()}):
            before, after = set(old.get(name, ())), set(new.get(name, ()))
            if before != after:
                yield name, sorted(after - before), sorted(before - after)


@functools.lru_cache(maxsize=4096)
def peers(text: str | None) -> frozenset[str] | None:
    """The sets that a contract's rules need; None if they have no use for a book."""
    document = json.loads(text or "null")
    if document is None or document.get("services") is not None:
        return None
    return frozenset(books.peers(document))


def changes(
    wanted: Mapping[str, Sets],
    contracts: Iterable[tuple[str, Contract]],
    held: Iterable[tuple[str, Contract]],
    existing: Iterable[StoredBook],
) -> list[BookChange]:
    """``wanted`` is by owner, and each contract comes with its project."""
    found = {(book.project_id, book.owner): book for book in existing}
    needed = {(p, c.owner) for p, c in contracts if peers(c.rules) is not None}
    kept: dict[tuple[str, str], set[str]] = {}
    for project_id, contract in held:
        if (names := peers(contract.rules)) is not None:
            kept.setdefault((project_id, contract.owner), set()).update(names)
    made = []
    for key in sorted(needed | found.keys() - kept.keys()):
        change = BookChange(*key, found.get(key), None)
        if key in needed:
            change = change._replace(new=wanted[change.owner])
            left = {**change.old_sets, **change.first()}
            still = {name: left[name] for name in kept.get(key, ()) if name in left}
            change = change._replace(new=still | dict(wanted[change.owner]))
        if change.old is None or change.old.sets != change.new:
            made.append(change)
    return made


def filler(sets: Sets) -> Callable[[Contract], Contract]:
    """Gives a contract's rules their addresses, as the API shows them."""
    apart = functools.cache(lambda: books.set_apart(sets))

    @functools.cache
    def fill(text: str) -> str:
        return rules_text(books.filled(json.loads(text), apart()))

    def filled(contract: Contract) -> Contract:
        if contract.rules is None or peers(contract.rules) is None:
            return contract
        return dataclasses.replace(contract, rules=fill(contract.rules))

    return filled
