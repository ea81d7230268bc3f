"""Keep the wire's tables equal to the rules that the server has sent."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from flowtap.edge import layout
from flowtap.edge.compiler import compile_lists
from flowtap.edge.layout import NO_RULES, Array, Kind
from flowtap.edge.projects import Projects
from flowtap.edge.tables import Batch, Size, Tables
from flowtap.edge.wire import Program, Wire
from flowtap.edge_sync import Group, Subnet


class Wall:
    """Nothing is in force until the first pass has ended, and then all at one instant.

    A pass names every address once. What it has not named is removed at its end.
    """

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.projects = Projects(wire.projects)
        self.subnets: Sequence[Subnet] = ()
        #: Rises whenever the addresses or their projects change.
        self.revision = 0
        # Batches to put and keys to remove, until it is known how much room they need.
        self._held: list[Batch | Array] | None = []
        # The few prefixes that have rules, which lie in a trie beside the subnets.
        self._wide: dict[str, tuple[int, bytes]] = {}
        self._unconfirmed: set[str] = set()
        self._in_trie: set[bytes] = set()

    @property
    def tables(self) -> Tables:
        return self._wire.program.tables

    def apply(self, groups: Sequence[Group], gone: Sequence[str] = ()) -> None:
        wide, hosts = dict(self._wide), []
        for group in groups:
            if "/" in group.addresses[0]:
                value = self.projects.number(group.project_id), group.rules
                wide |= dict.fromkeys(group.addresses, value)
                self._unconfirmed.difference_update(group.addresses)
            else:
                hosts.append(group)
        steps: list[Batch | Array] = [*self._batches(hosts)]
        steps.append(layout.keys(each for each in gone if "/" not in each))
        if self._held is None:
            self._make_room(_size(steps))
            self._take(steps, self.tables)
        else:
            self._held += steps
        self._set_prefixes(_without(wide, gone), self.subnets)

    def guard(self, subnets: Sequence[Subnet]) -> None:
        """Their addresses must have been applied before."""
        self._set_prefixes(self._wide, subnets)

    def begin_pass(self) -> None:
        self._unconfirmed = set(self._wide)
        if self._held is None:
            self.tables.begin_pass()
        else:
            self._held.clear()

    def end_pass(self) -> None:
        self._set_prefixes(_without(self._wide, self._unconfirmed), self.subnets)
        if self._held is None:
            self.revision += self.tables.end_pass()
        else:
            program = self._prepare(_size(self._held))
            self._take(self._held, program.tables)
            self._swap(program)
            self._held, self.projects.is_late = None, False
        in_use = self.tables.records["project"][self.tables.live()]
        wide = np.array([number for number, _ in self._wide.values()], "u2")
        self.projects.keep(np.concatenate([in_use, wide]))

    def own_addresses(self) -> list[str]:
        """Those of the projects that this shard owns, with their lengths."""
        records = self.tables.records[self.tables.live()]
        keys = records["address"][self.projects.are_owned(records["project"])]
        hosts = map(layout.unpacked, keys.view("V16").ravel().tolist())
        return [f"{each}/{128 if ':' in each else 32}" for each in hosts]

    def _batches(self, groups: Sequence[Group]) -> Iterator[Batch]:
        """Of only what has changed, which matters as every pass repeats the rest."""
        for is_ipv6 in (False, True):
            some = [group for group in groups if (":" in group.addresses[0]) == is_ipv6]
            if not some:
                continue
            owners = np.repeat(np.arange(len(some)), [len(g.addresses) for g in some])
            keys = layout.keys(itertools.chain.from_iterable(g.addresses for g in some))
            numbers = [self.projects.number(group.project_id) for group in some]
            digests = np.array([hash((g.project_id, g.rules)) for g in some])[owners]
            if self._held is None:
                new = ~self.tables.confirm(keys, digests)
                owners, keys, digests = owners[new], keys[new], digests[new]
            needed, places = np.unique(owners, return_inverse=True)
            lists = compile_lists([some[n].rules for n in needed.tolist()], is_ipv6)
            lists = lists._replace(words=lists.words[places])
            yield Batch(keys, np.array(numbers, "u2")[owners], digests, lists)

    def _take(self, steps: Iterable[Batch | Array], tables: Tables) -> None:
        for step in steps:
            if isinstance(step, Batch):
                self.revision += tables.put(step)
            else:
                self.revision += tables.remove(step)

    def _make_room(self, more: Size) -> None:
        if not self.tables.has_room(more):
            contents = self.tables.contents()
            program = self._prepare(Size(*np.add(_size([contents]), more).tolist()))
            program.tables.take_over(self.tables, contents)
            self._swap(program)

    def _prepare(self, size: Size) -> Program:
        return self._wire.prepare(size._replace(cells=size.cells + self._wide_cells()))

    def _wide_cells(self) -> int:
        """At most: a rule's packed form is larger than its entry and a run together."""
        return sum(len(rules) // 4 for _, rules in self._wide.values())

    def _swap(self, program: Program) -> None:
        self._in_trie = set()
        self._write_trie(program)
        self._wire.swap(program)

    def _set_prefixes(
        self, wide: dict[str, tuple[int, bytes]], subnets: Sequence[Subnet]
    ) -> None:
        if (wide, subnets) == (self._wide, self.subnets):
            return
        self._wide, self.subnets = wide, subnets
        self.revision += 1
        if self._held is None:
            self._make_room(Size(0, 2 * self._wide_cells()))
            self._write_trie(self._wire.program)

    def _write_trie(self, program: Program) -> None:
        wanted = {each.cidr: _record(Kind.UNALLOCATED) for each in self.subnets}
        foreign = (cidr for each in self.subnets for cidr in each.foreign)
        wanted |= dict.fromkeys(foreign, _record(Kind.FOREIGN))
        for cidr, (number, rules) in self._wide.items():
            (word,) = program.tables.add_lists(compile_lists([rules], ":" in cidr))
            wanted[cidr] = _record(Kind.IN_USE, number, word)
        # So that no address falls to its subnet's record in between, the narrowest are
        # added first and removed last.
        entries = {layout.prefix_key(cidr): value for cidr, value in wanted.items()}
        for key in sorted(entries, key=_length, reverse=True):
            program.prefixes.put(key, entries[key])
        for key in sorted(self._in_trie - entries.keys(), key=_length):
            program.prefixes.discard(key)
        self._in_trie = set(entries)


def _length(key: bytes) -> int:
    return int(np.frombuffer(key, "u4")[0])


def _record(kind: Kind, project: int = 0, rules: np.uint64 = NO_RULES) -> bytes:
    return np.array((0, rules, project, kind, 0), layout.RECORD).tobytes()


def _without(
    wide: dict[str, tuple[int, bytes]], gone: Iterable[str]
) -> dict[str, tuple[int, bytes]]:
    return {cidr: wide[cidr] for cidr in wide.keys() - gone}


def _size(steps: Sequence[Batch | Array]) -> Size:
    batches = [step for step in steps if isinstance(step, Batch)]
    return Size(
        sum(len(batch.keys) for batch in batches),
        sum(len(batch.lists.cells) for batch in batches),
    )
