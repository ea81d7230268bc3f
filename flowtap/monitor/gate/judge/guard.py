"""Judge requests by one set of rules, with the ledger that it needs."""

from flowtap.model.rules import Mode, Rules, Unseen
from flowtap.model.rules.leases import Leases
from flowtap.model.rules.lookups import Lookups
from flowtap.monitor.gate.judge import claims
from flowtap.monitor.gate.judge.claims import Binding, Claim
from flowtap.monitor.gate.judge.ledger import Ledger, Served
from flowtap.monitor.gate.judge.scopes import Entry, Scopes, View
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import Finding, Violation
from flowtap.monitor.gate.protocols.requests import (
    Missing,
    NeedsBody,
    Operation,
    Request,
)


class Guard:
    def __init__(
        self, rules: Rules, ledger: Ledger, meter: Meter, leases: Leases
    ) -> None:
        self.rules = rules
        self.ledger = ledger
        self.scopes = Scopes(rules, meter)
        self.lookups: Lookups | None = None
        if rules.names or rules.lookups:
            self.lookups = Lookups(self.scopes.names, leases)
        self.enforces = rules.mode is Mode.ENFORCE
        self.resets_unseen = rules.unseen is Unseen.RESET
        self.linger = float(rules.linger)
        ledger.has_grace = bool(claims.graced_kinds(rules))
        self._needed: dict[str, list[Binding]] = {}
        self._given: dict[str, list[Binding]] = {}
        for binding in claims.bindings(rules):
            self._needed.setdefault(binding.kind, []).append(binding)
            self._given.setdefault(binding.serving, []).append(binding)
        for rule in rules.requests:
            if rule.serving:
                self._given.setdefault(rule.serving, [])
        # Whether any rule asks what the port is serving.
        self.minds_serving = bool(self._given)

    def allows(self, view: View, request: Request, tentative: bool) -> Finding | None:
        for operation in request.operations:
            entries = view.matching(operation)
            for entry in entries:
                if self._admits(entry, operation, tentative):
                    break
            else:
                return _unallowed(operation, entries)
            if entry.is_of_schema and (
                finding := self._shadowed(view, operation, entries, tentative)
            ):
                return finding
        return None

    def _admits(self, entry: Entry, operation: Operation, tentative: bool) -> bool:
        return entry.lacks(operation) is None and (
            entry.serving is None
            or tentative
            or self.ledger.is_serving(entry.serving, entry.graced)
        )

    def _shadowed(
        self, view: View, operation: Operation, entries: list[Entry], tentative: bool
    ) -> Finding | None:
        """A rule for all of one schema does not reach what the rules put in another.

        One that names the table does hold: ``ftc suggest`` writes it for a bare name,
        whichever schema the server found that in.
        """
        for table in operation.readings():
            if not view.knows(table, operation):
                continue
            other = Operation(operation.action, table)
            its_own = view.matching(other)
            named = [entry for entry in entries if not entry.is_of_schema]
            if not any(self._admits(e, other, tentative) for e in its_own + named):
                return _unallowed(other, its_own)
        return None

    def justifies(self, view: View, request: Request) -> Finding | None:
        """Spend the tokens that a request needs. It may be asked again."""
        if request.tentative or not view.has_bound:
            return None
        for operation in request.operations:
            kinds = view.bound(operation)
            if not kinds:
                continue
            if operation.is_partial():
                self._ask_for_values(operation, kinds)
            try:
                problem = self._justify(request, operation, kinds)
            except NeedsBody:
                continue
            if problem:
                what = f"{operation.action} {operation.target}"
                return Finding(Violation.INTEGRITY, f"{what} {problem}")
        return None

    def serve(
        self, view: View, operation: Operation, served: Served, redelivered: bool
    ) -> None:
        """Enter an incoming request, with as many of its values as it has yet."""
        for entry in view.matching(operation):
            kind = entry.kind
            if kind is None or kind not in self._given or entry.lacks(operation):
                continue
            self.ledger.admit(served, kind)
            for binding in self._given[kind]:
                if binding.name in served.tokens:
                    continue
                try:
                    claim = Claim(binding, binding.equals, operation, entry.target)
                except (Missing, NeedsBody):
                    continue
                self.ledger.grant(served, claim, redelivered)

    def _ask_for_values(self, operation: Operation, kinds: dict[str, str]) -> None:
        """One value may show that a server could act on what has come already."""
        for kind, pattern in kinds.items():
            for binding in self._needed[kind]:
                for selector in binding.values:
                    try:
                        operation.value(selector, pattern)
                    except (Missing, NeedsBody):
                        continue

    def _justify(
        self, request: Request, operation: Operation, kinds: dict[str, str]
    ) -> str | None:
        if request.is_repeated:
            return "cannot be justified: it is run in bulk"
        # By the kind that is served. All claims of one must hold.
        options: dict[str, list[Claim]] = {}
        lacking: dict[str, str] = {}
        for kind, pattern in kinds.items():
            for binding in self._needed[kind]:
                try:
                    claim = Claim(binding, binding.values, operation, pattern)
                except Missing as missing:
                    lacking[binding.serving] = str(missing)
                else:
                    options.setdefault(binding.serving, []).append(claim)
        viable = [some for serving, some in options.items() if serving not in lacking]
        if not viable:
            return f"cannot be justified: {next(iter(lacking.values()))}"
        if all(len(some) == 1 for some in viable):
            either = [some[0] for some in viable]
            if len(either) > 1:
                either.sort(key=_use_to_others)
            if self._spend(request, operation, either):
                return None
        else:
            for some in viable:
                if all(self._spend(request, operation, [one]) for one in some):
                    return None
        return self._unjustified(kinds, options)

    def _unjustified(
        self, kinds: dict[str, str], options: dict[str, list[Claim]]
    ) -> str:
        selectors = [
            str(selector)
            for kind in kinds
            for binding in self._needed[kind]
            for selector in binding.values
        ]
        named = ", ".join(dict.fromkeys(selectors))
        return (
            f"is not justified: no {' or '.join(options)} is being served that "
            + (f"has its {named} and " if named else "")
            + "has not justified one already"
        )

    def _spend(
        self, request: Request, operation: Operation, either: list[Claim]
    ) -> bool:
        mark: list[object] = [self.ledger, operation.part]
        for claim in either:
            mark += [claim.key, claim.strings, claim.numbers]
        if request.justified is None:
            request.justified = set()
        key = tuple(mark)
        if key not in request.justified and not self.ledger.spend(either):
            return False
        request.justified.add(key)
        return True


def _use_to_others(claim: Claim) -> int:
    """The more values a claim has, the fewer other requests its token could justify."""
    return -claim.count


def _unallowed(operation: Operation, entries: list[Entry]) -> Finding:
    what = f"{operation.action} {operation.target}"
    forms = ", ".join(sorted(operation.quirks))
    if not entries:
        text = f"no rule allows {what}" + (f" with {forms}" if forms else "")
        return Finding(Violation.REQUEST, text)
    awaited = [one.serving or "" for one in entries if one.lacks(operation) is None]
    if awaited:
        kinds = " or ".join(dict.fromkeys(awaited))
        return Finding(
            Violation.REQUEST, f"{what} is allowed only while serving {kinds}"
        )
    return Finding(
        Violation.PROTOCOL,
        "the request has a form that servers read differently; "
        f'if yours is safe, add "with {forms}" to the rule for {what}',
    )
