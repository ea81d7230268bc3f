"""What policies say about a cloud: contracts, violations and other actions."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from flowtap.model.rules.books import Sets
from ftc.compile import block, books, monitors, stranded, tap
from ftc.compile.contract import Contract, Uncovered
from ftc.compile.rules.compiler import Compiler
from ftc.engine.evaluation import Facts, Model
from ftc.engine.limits import Limits
from ftc.errors import FtcError, LimitError
from ftc.language import schema
from ftc.language.diagnostics import Diagnostic, PolicyError
from ftc.language.program import ACTIONS, EDGE_BLOCK, TAP, Program, Table
from ftc.language.values import in_order, show_fact

_LINES = 100
_LINE_CHARACTERS = 500
_NO_EDGE = "flowtap:edge_block is for ports, as the edge does not stand before pods"


@dataclass(frozen=True)
class Verdict:
    owners: tuple[str, ...]
    contracts: tuple[Contract, ...] = ()
    # Rows of flowtap:tap that make no valid contract.
    uncovered: tuple[Uncovered, ...] = ()
    # The rows of `error`, of `warning`, and of other services' actions, as text.
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    not_executed: tuple[str, ...] = ()
    # Ports that a rule selects, and for which it finds no destination.
    stranded: tuple[Uncovered, ...] = ()
    # Services with no members, about which a protected service has rules.
    absent: tuple[str, ...] = ()
    # By owner, the addresses that its contracts' rules refer to.
    books: Mapping[str, Sets] = field(default_factory=dict)
    # The service of each port that is in one, by the last policy that has services.
    members: Mapping[str, str] = field(default_factory=dict)
    # How many addresses its services can gain without passing a limit.
    spare_addresses: int = 0
    # By uid, the contracts that the nodes enforce. ``src_port_id`` is the uid, and
    # ``monitor_id`` a monitor's name. Their rules have no resolvers.
    pods: Mapping[str, tuple[Contract, ...]] = field(default_factory=dict)
    # By uid, why a pod cannot have something that the policy asks for it.
    unserved_pods: Mapping[str, str] = field(default_factory=dict)
    # Those of them that are to be guarded, and have no rules.
    ruleless_pods: frozenset[str] = frozenset()

    def without_books(self, owners: Collection[str]) -> "Verdict":
        """These owners' rules then list their addresses themselves."""
        fill = {o: books.filler(s) for o, s in self.books.items() if o in owners}

        def filled(some: Iterable[Contract]) -> tuple[Contract, ...]:
            return tuple(fill[c.owner](c) if c.owner in fill else c for c in some)

        return replace(
            self,
            contracts=filled(self.contracts),
            pods={uid: filled(some) for uid, some in self.pods.items()},
            books={o: sets for o, sets in self.books.items() if o not in owners},
        )


def decide(
    program: Program,
    facts: Facts,
    owners: Mapping[str, str],
    limits: Limits | None = None,
) -> Verdict:
    """Evaluate in this process. ``owners`` comes from `Scope.owners`."""
    require_inputs(program, facts)
    return of_model(Model(program, facts, limits), owners)


def without_cloud(program: Program, facts: Facts) -> Facts:
    """The facts of a cluster with no OpenStack, which has no ports and no monitors."""
    if named := sorted(program.named_tables - schema.CLUSTER_TABLES - facts.keys()):
        raise FtcError(
            f"the policy reads {', '.join(named)}, and there is no cloud to give its "
            "rows; run flowtap-pods cloud, or remove the rules that name ports"
        )
    return {**schema.NO_CLOUD, **facts}


def require_inputs(program: Program, facts: Facts, more: Iterable[str] = ()) -> None:
    """Refuse to take an unknown table for an empty one: that deletes contracts."""
    if absent := sorted(program.datasource_tables.union(more) - facts.keys()):
        raise FtcError(
            f"the facts lack {', '.join(absent)}, which the policy reads; take a new "
            "snapshot, or give [] for a table that is really empty"
        )
    unknown = [
        _undefined(program, table)
        for table in program.undefined
        if table.name not in facts
    ]
    if unknown:
        raise PolicyError(unknown[:_LINES])


def _undefined(program: Program, table: Table) -> Diagnostic:
    span = program.undefined[table]
    if table.policy:
        code, cause = "undefined", "nothing defines it"
        hint = program.hint_for(table)
    else:
        code, cause = "datasource", "no such datasource or policy"
        hint = "correct the name, or give that policy's file too"
    message = f"cannot plan without '{span.text}': {cause}"
    return Diagnostic.at(span, "error", code, message, hint)


def of_model(model: Model, owners: Mapping[str, str]) -> Verdict:
    program = model.program
    contracts: dict[Contract, None] = {}
    uncovered = set()
    known = monitors.of(model.facts)
    pods = schema.pod_titles(model.facts)
    ids = {*pods, *(str(row[0]) for row in model.facts.get(schema.PORTS, ()) if pods)}
    for table in program.defined(TAP):
        rows = model.rows([table])
        _require_room(model, len(rows) + len(contracts))
        owner = owners[table.policy]
        for row in in_order(rows):
            model.meter.spend(200)
            try:
                if row[0] in pods:
                    contracts[tap.contract_of_pod(row, owner, ids)] = None
                else:
                    contracts[tap.contract_of(row, owner, known)] = None
            except tap.TapError as error:
                uncovered.add(Uncovered(str(row[0])[:255], str(error)))
    for table in program.defined(EDGE_BLOCK):
        rows = model.rows([table])
        model.meter.spend(50 * len(rows))
        uncovered.update(Uncovered(str(r[0]), _NO_EDGE) for r in rows if r[0] in pods)
        of_ports = (row for row in rows if row[0] not in pods)
        for each in block.of(of_ports, owners[table.policy]):
            if isinstance(each, Uncovered):
                uncovered.add(each)
            else:
                contracts[each] = None
        _require_room(model, len(contracts))
    advice: list[Diagnostic] = []
    absent: set[str] = set()
    ruleless: set[str] = set()
    wanted: dict[str, Sets] = {}
    members: dict[str, str] = {}
    spare = 0
    for policy in dict.fromkeys(table.policy for table in program.guards):
        compiler, owner = Compiler(model, policy), owners[policy]
        made, book = compiler.contracts(owner), compiler.book
        # An owner has one book, and its policies may each mean other services.
        if wanted.setdefault(owner, book) is not book:
            made = map(books.filler(book), made)
        contracts |= dict.fromkeys(made)
        _require_room(model, len(contracts))
        uncovered.update(compiler.uncovered)
        uncovered.update(Uncovered(*each) for each in compiler.unserved_pods.items())
        ruleless.update(compiler.unserved_pods)
        absent |= compiler.absent
        members = {p: s for s, ports in compiler.services.ports.items() for p in ports}
        spare = compiler.spare_addresses
        advice += (w for w in compiler.warnings if w not in program.warnings)
    others = {t for t in program.widths if t.is_action and t.name not in ACTIONS}
    of_pods = defaultdict(list)
    for contract in contracts:
        if contract.src_port_id in pods:
            of_pods[contract.src_port_id].append(contract)
    lost = sorted(set(stranded.of(model)))
    failed = sorted(uncovered)
    return Verdict(
        owners=tuple(dict.fromkeys(owners.values())),
        contracts=tuple(c for c in contracts if c.src_port_id not in pods),
        uncovered=tuple(each for each in failed if each.port_id not in pods),
        errors=_lines(model, program.defined("error")),
        warnings=(
            *_lines(model, program.defined("warning")),
            *(
                f"{w.file}:{w.line}:{w.column}: warning: {w.message}; {w.hint}"
                for w in advice
            ),
        ),
        not_executed=_lines(model, sorted(others)),
        stranded=tuple(each for each in lost if each.port_id not in pods),
        absent=tuple(sorted(absent)),
        books=wanted,
        members=members,
        spare_addresses=spare,
        pods={uid: tuple(some) for uid, some in of_pods.items()},
        ruleless_pods=frozenset(ruleless),
        unserved_pods={
            each.port_id: each.reason
            for each in (*lost, *failed)
            if each.port_id in pods
        },
    )


def _require_room(model: Model, contracts: int) -> None:
    if contracts > model.meter.limits.contracts:
        raise LimitError(
            f"the policy asks for {contracts:,} contracts, over the limit of "
            f"{model.meter.limits.contracts:,}",
            "narrow its rules",
        )


def _lines(model: Model, tables: Iterable[Table]) -> tuple[str, ...]:
    tables = list(tables)
    model.compute(tables)
    lines: list[str] = []
    total = 0
    for table in tables:
        rows, label = model.rows([table]), model.program.label(table)
        total += len(rows)
        shown = in_order(rows)[: _LINES - len(lines)]
        lines += (show_fact(label, row)[:_LINE_CHARACTERS] for row in shown)
    if total > len(lines):
        lines.append(f"and {total - len(lines):,} more")
    return tuple(lines)
