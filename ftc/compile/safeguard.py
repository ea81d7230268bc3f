"""Tell a protection that a policy gives up from one that it loses by a slip.

A slip, such as a misspelt tag or a firewall that has gone, leaves a rule without any
row, or without a destination. So does untagging the last source, which is meant. The
two differ in whether the port would be selected with the tags that it had.
"""

import contextlib
import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from flowtap.model.contract import Action
from ftc.compile import verdict
from ftc.compile.contract import Contract, Stored, Uncovered
from ftc.compile.explain import Explainer
from ftc.compile.rules.tables import SERVICE
from ftc.compile.verdict import Verdict
from ftc.engine import proof
from ftc.engine.evaluation import Facts, Model
from ftc.engine.limits import Limits
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.diagnostics import PolicyError, did_you_mean, plural
from ftc.language.program import ISOLATE, PROTECT, TAP, Atom, Program, Rule, Table
from ftc.language.syntax import Variable
from ftc.language.values import Row

_PORTS_SHOWN = 10

#: `slips`, with all but the contracts given. It may run in another process.
Finder = Callable[[list[Stored]], tuple[Uncovered, ...]]


class UnprotectError(FtcError):
    def __init__(self, lost: Collection[Uncovered]) -> None:
        lines = [f"\n  {each.port_id}: {each.reason}" for each in lost]
        super().__init__(
            f"{plural(len(lost), 'port')} would lose a redirect or an isolation, so "
            "nothing changes; if that is meant, give "
            "--allow-unprotect:" + "".join(lines[:_PORTS_SHOWN])
        )


def refuse_slips(said: Verdict, existing: Iterable[Stored], find: Finder) -> None:
    if (olds := _dropped(said, existing)) and (lost := find(olds)):
        raise UnprotectError(lost)


def outlast_slips(said: Verdict, existing: Iterable[Stored], find: Finder) -> Verdict:
    """The ports count as uncovered, so they keep their contracts."""
    olds = _dropped(said, existing)
    lost = find(olds) if olds else ()
    ports = {each.port_id for each in lost}
    others = (each for each in said.stranded if each.port_id not in ports)
    isolated = {
        o.contract.src_port_id for o in olds if o.contract.action == Action.ISOLATE
    }
    notes = (
        f"Port {each.port_id} keeps its "
        f"{'isolation' if each.port_id in isolated else 'redirect'}: {each.reason}."
        for each in lost
    )
    return dataclasses.replace(
        said,
        stranded=(*lost, *others),
        warnings=(*list(notes)[:_PORTS_SHOWN], *said.warnings),
    )


def _dropped(said: Verdict, existing: Iterable[Stored]) -> list[Stored]:
    """The redirects and isolations of the ports that are to lose one."""
    had: dict[str, dict[Contract, Stored]] = defaultdict(dict)
    for stored in existing:
        old = stored.contract
        if old.action != Action.FORWARD and old.admin_state_up and not old.is_block:
            had[old.src_port_id][old] = stored
    links = {old.link for olds in had.values() for old in olds}
    wanted = defaultdict(set)
    for new in (each for each in said.contracts if not each.is_block):
        # In audit mode a forward stands for the redirect.
        if new.action != Action.FORWARD or new.link in links:
            wanted[new.src_port_id].add(new)
    held = {each.port_id for each in said.uncovered}
    return [
        stored
        for port, olds in had.items()
        if len(wanted[port]) < len(olds) and port not in held
        for old, stored in olds.items()
        if old not in wanted[port]
    ]


def slips(
    program: Program,
    facts: Facts,
    owners: Mapping[str, str],
    limits: Limits | None,
    olds: list[Stored],
) -> tuple[Uncovered, ...]:
    """Of redirects that the policy no longer asks for, those that it lost by a slip."""
    model = Model(program, facts, limits)
    search = _Search(model, owners)
    tags = schema.tags_by_port(facts)
    causes, former = {}, {}
    for old in olds:
        port = old.contract.src_port_id
        if attempt := next(search.failures(old.contract), None):
            causes[port] = Explainer(model).cause(attempt, "no longer selects it")
            former[port] = old.origin.tags
            if former[port] is None:
                former[port] = _guess(model, attempt, port, tags.get(port, ()))
    retagged = {
        port: was
        for port, was in former.items()
        if was is not None and was != tags.get(port, ())
    }
    if retagged:
        rows: list[Row] = [
            (port, tag) for port, had in (tags | retagged).items() for tag in had
        ]
        before = Model(program, {**facts, schema.PORT_TAGS: rows}, limits)
        with contextlib.suppress(PolicyError):
            said = verdict.of_model(before, owners)
            selected = {c.src_port_id for c in said.contracts}
            selected -= {old.contract.src_port_id for old in _dropped(said, olds)}
            # Its destination may have gone as well.
            now = {each.port_id for each in verdict.of_model(model, owners).stranded}
            selected |= {each.port_id for each in said.stranded} - now
            for port in retagged.keys() & selected:
                del causes[port]
    return tuple(sorted(Uncovered(*pair) for pair in causes.items()))


def _guess(
    model: Model, attempt: proof.Attempt, port: str, tags: tuple[str, ...]
) -> tuple[str, ...]:
    """For a contract that does not say which tags its port had.

    A tag that the port lacks was taken off, unless it has one that is much like it.
    """
    last = proof.deepest(model, attempt)[-1]
    failed = last.failed
    if isinstance(failed, Atom) and failed.table.name == schema.PORT_TAGS:
        whose, tag = proof.substitute(failed.terms, last.bindings)
        is_lacking = whose == port and isinstance(tag, str) and not failed.negated
        if is_lacking and not did_you_mean(str(tag), tags, ""):
            return (*tags, str(tag))
    return tags


class _Search:
    def __init__(self, model: Model, owners: Mapping[str, str]) -> None:
        self._model, self._owners = model, owners
        self._pods = schema.pod_titles(model.facts)
        self._is_barren: dict[int, bool] = {}

    def failures(self, old: Contract) -> Iterator[proof.Attempt]:
        """Of the rules that could have asked for the contract, those that slip."""
        guard = ISOLATE if old.action == Action.ISOLATE else PROTECT
        for table in self._model.program.defined(guard if old.rules else TAP):
            if self._owners[table.policy] == old.owner:
                self._model.compute([table])
                yield from (self._of_protect if old.rules else self._of_tap)(table, old)

    def _of_tap(self, table: Table, old: Contract) -> Iterator[proof.Attempt]:
        for attempt in proof.failures(self._model, table, [old.src_port_id]):
            assert attempt.failed
            _, destination, _, action, *_ = attempt.rule.head.terms
            if str(action).strip().lower() == Action.FORWARD:
                continue
            lacks_destination = (
                isinstance(destination, Variable)
                and destination in attempt.failed.terms
                and destination not in attempt.bindings
                and old.src_port_id
                not in proof.substitute(attempt.failed.terms, attempt.bindings)
            )
            if lacks_destination or self._yields_nothing(attempt.rule):
                yield attempt

    def _of_protect(self, table: Table, old: Contract) -> Iterator[proof.Attempt]:
        model, members = self._model, Table(table.policy, SERVICE)
        name = json.loads(old.rules or "{}").get("service", "")
        if not any(row[0] == name for row in model.rows([table])):
            for attempt in proof.failures(model, table, [name]):
                if self._yields_nothing(attempt.rule):
                    yield attempt
        left = {row[1] for row in model.rows([members]) if row[0] == name}
        # The service's pods do not make up for the loss of all of its ports.
        if left <= self._pods.keys():
            for attempt in proof.failures(model, members, [name, old.src_port_id]):
                if not left or self._yields_nothing(attempt.rule):
                    yield attempt

    def _yields_nothing(self, rule: Rule) -> bool:
        if id(rule) not in self._is_barren:
            self._is_barren[id(rule)] = proof.failure(self._model, rule) is not None
        return self._is_barren[id(rule)]
