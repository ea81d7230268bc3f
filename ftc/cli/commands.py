"""The commands. Each docstring is its line in ``ftc --help``."""

import contextlib
import dataclasses
import functools
import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from ftc import policy
from ftc.cli import ownership, placing, pods, render, world
from ftc.cli.status import Exit
from ftc.compile import audit, books, lint, monitors, plan, safeguard, tap, verdict
from ftc.compile.explain import Explainer, protections_of, taps_of
from ftc.engine.evaluation import Facts, Model
from ftc.engine.limits import Limits
from ftc.errors import FtcError
from ftc.facts import snapshot
from ftc.language import schema
from ftc.language.diagnostics import PolicyError, did_you_mean
from ftc.language.program import Program
from ftc.language.values import in_order, printable, show_fact
from ftc.stored.policies import Mode


def check(options: Namespace) -> Exit:
    """report every error and warning in policies, offline"""
    sources = policy.read_files(options.files)
    try:
        found = policy.from_sources(sources, admin=True).warnings
    except PolicyError as error:
        found = error.diagnostics
    if options.format == "json":
        print(json.dumps(list(map(render.diagnostic_json, found)), indent=2))
    else:
        render.diagnostics(found)
    return Exit.ERROR if any(d.severity == "error" for d in found) else Exit.OK


def eval_(options: Namespace) -> Exit:
    """print the rows of a table"""
    program = _program(options)
    tables = program.find(options.query)
    asked = {options.query} & schema.TABLES.keys()
    wanted = program.datasource_tables | asked
    facts: Facts = {}
    if wanted or options.facts is not None:
        source = world.of(options, program.named_tables | asked)
        lint.require_rights(program, source.scope.admin)
        facts = source.facts(wanted)
    for table in sorted(wanted - facts.keys()):
        render.note(f"warning: {options.facts} lacks {table}, so it is empty")
    if not tables:
        names = (program.label(table) for table in program.widths)
        hint = did_you_mean(options.query, names, "add a rule for it")
        render.note(f"warning: no policy defines '{options.query}'; {hint}")
    rows = in_order(Model(program, facts, _limits(options)).rows(tables))
    if options.format == "json":
        print(json.dumps(rows))
    else:
        label = printable(tables[0].name) if tables else ""
        print("".join(f"{show_fact(label, row)}\n" for row in rows), end="")
    return Exit.OK


def snapshot_(options: Namespace) -> Exit:
    """save the tables that policies use, or all, for offline work"""
    program = _program(options) if options.files else None
    source = world.live(options, program.named_tables if program else ())
    if isinstance(source, world.Cluster):
        # With no empty tables of Neutron's, which a later policy might believe.
        tables = program.datasource_tables if program else schema.CLUSTER_TABLES
        taken = snapshot.Snapshot(source.tables(tables), source.scope)
    else:
        tables = program.datasource_tables if program else _available(source)
        facts = source.facts(tables, for_plan=True)
        owned = source.contracts(None)
        taken = snapshot.Snapshot(
            facts, source.scope, owned, source.pools(owned), books=source.books(None)
        )
    if options.output:
        _write(Path(options.output), snapshot.dumps(taken))
    else:
        print(snapshot.dumps(taken), end="")
    return Exit.OK


def _available(cloud: world.Live) -> frozenset[str]:
    from ftc.cloud import inventory

    tables = frozenset(schema.TABLES) - schema.CLUSTER_TABLES
    absent = inventory.unavailable(cloud.connection, sorted(tables), cloud.scope)
    for reason in dict.fromkeys(absent.values()):
        names = ", ".join(table for table in absent if absent[table] == reason)
        render.note(f"left out {names}: {reason}")
    return tables.difference(absent).union(
        schema.CLUSTER_TABLES if cloud.cluster else ()
    )


def plan_(options: Namespace) -> Exit:
    """show what apply would change"""
    program = _program(options)
    return _show_plan(options, program, world.of(options, program.named_tables))


def _show_plan(options: Namespace, program: Program, source: world.Inventory) -> Exit:
    if stored := _stored_twin(options, source):
        render.note(f"this text is stored as {stored.label}; comparing with that")
        options.name, options.mode = stored.id, options.mode or stored.mode
    changes, said, facts = _plan(options, program, source)
    placed = _place(options, source, changes)
    if options.format == "json":
        shown = render.plan_json(changes, said) | placing.as_json(placed)
        print(json.dumps(shown | pods.as_document(said, facts), indent=2))
    else:
        text = render.Text(facts)
        lines = (*text.changes(changes), *text.leftovers(changes))
        print(*lines, *placing.lines(placed, text), *pods.lines(said, facts), sep="\n")
    if changes.pending or placing.count(placed):
        return Exit.PENDING
    return Exit.UNCOVERED if changes.uncovered or said.unserved_pods else Exit.OK


def apply_(options: Namespace) -> Exit:
    """create, change and delete contracts until they match the policies"""
    program = _program(options)
    cloud = world.live(options, program.named_tables)
    if isinstance(cloud, world.Cluster):
        render.note("with no cloud there is nothing to apply, so this is the plan")
        return _show_plan(options, program, cloud)
    if stored := _stored_twin(options, cloud):
        raise FtcError(
            f"ftc serve applies this text already, as the policy {stored.label}; "
            "to have a second set of contracts, give --name"
        )
    changes, said, facts = _plan(options, program, cloud)
    if cloud.cluster:
        render.note(
            "this applies only the ports' contracts, with the addresses that pods have "
            "now; flowtap-pods cloud keeps those up to date"
        )
    for line in pods.unserved(said, facts):
        render.note(line)
    status = _carry_out(options, cloud, changes, facts, options.wait, options.timeout)
    return Exit.UNCOVERED if said.unserved_pods else status


def destroy(options: Namespace) -> Exit:
    """delete the contracts of policies"""
    if not (options.files or options.name):
        raise FtcError("say whose contracts to delete: give a policy's file or --name")
    names = [options.name]
    if not options.name:
        names = policy.names_in(policy.read_files(options.files))
    cloud = world.Live(options)
    owners = tuple(cloud.scope.owners(names, None).values())
    files = {} if options.name else ownership.files_of(options.files, cloud.scope)
    existing, taken = ownership.own(cloud.contracts(owners), files)
    changes = plan.Plan(cloud.scope, owners, delete=existing, files=files)
    changes.books = books.changes({}, (), (), cloud.books(set(owners) - taken))
    ownership.check(changes)
    return _carry_out(options, cloud, changes, {}, wait=False, timeout=0)


def explain(options: Namespace) -> Exit:
    """print the rules and facts behind a contract, or why a port or pod has none"""
    program = _program(options)
    source = world.of(options, program.named_tables)
    facts, owners = _inputs(options, program, source)
    existing = source.contracts(set(owners.values()))
    text = render.Text(facts)
    if options.pod is not None:
        subject, port = None, pods.find(options.pod, facts)
    elif options.contract is None:
        subject, port = None, _find_port(options.port, facts)
    else:
        ids = {each.id: s for s in existing for each in (s, *s.slices)}
        subject = ids.get(options.contract)
        if subject is None:
            names = " or ".join(dict.fromkeys(owners.values()))
            raise FtcError(f"{names} owns no contract '{options.contract}'")
        port = subject.contract.src_port_id

    model = Model(program, facts, _limits(options), keep_history=True)
    explainer = Explainer(model)
    said = _in_mode(options, verdict.of_model(model, owners))
    reasons = taps_of(model, port)
    protections = protections_of(model, port)
    if subject and subject.contract.rules and protections:
        if subject.contract not in said.contracts:
            print(f"The policy no longer asks for contract {subject.id} as it is.")
        reasons = []
    elif subject:
        matching, known = [], monitors.of(facts)
        for table, row in reasons:
            with contextlib.suppress(tap.TapError):
                if (
                    tap.contract_of(row, owners[table.policy], known)
                    == subject.contract
                ):
                    matching.append((table, row))
        if not matching:
            print(f"The policy no longer asks for contract {subject.id} as it is.")
        reasons, protections = (matching, []) if matching else (reasons, protections)
    title = schema.pod_titles(facts).get(port)
    named = printable(f"Pod {title} ({port})") if title else f"Port {text.port(port)}"
    if reasons := reasons + protections:
        print(f"{named} is selected:")
        for table, row in reasons:
            print("", *explainer.why(table, row), sep="\n")
        if protections:
            print(*render.rules_of(port, said), sep="\n")
    else:
        print(f"{named} is not selected:")
        print(*explainer.why_no_tap(port, "pod" if title else "port"), sep="\n")
    try:
        changes = plan.make(
            said, existing, facts, source.scope, source.books(said.owners)
        )
        state = [*text.state_of(port, changes), *pods.unserved(said, facts, port)]
    except plan.ViolationError as error:
        state = [f"Note: {error}"]
    if state:
        print("", *state, sep="\n")
    return Exit.OK


def suggest(options: Namespace) -> Exit:
    """write a policy for observed traffic, or compare one with it"""
    from ftc.cli import suggesting
    from ftc.suggest import graph

    suggesting.check(options)
    model, links = None, []
    if options.files:
        program = _program(options)
        source = world.of(options, program.named_tables)
        lint.require_rights(program, source.scope.admin)
        wanted = program.datasource_tables | schema.SERVICE_TABLES
        facts = source.facts(wanted)
        verdict.require_inputs(program, facts, wanted)
        model = Model(program, facts, _limits(options))
        links = suggesting.links_of(options, source)
    advice = suggesting.advise(options, model, links)
    if options.svg:
        _write(Path(options.svg), graph.svg(advice.graph))
    if options.output:
        _write(Path(options.output), advice.text)
    else:
        # A policy is UTF-8 whatever the locale, and has no escapes to fall back on.
        sys.stdout.buffer.write(advice.text.encode())
    return Exit.OK


def fields(options: Namespace) -> Exit:
    """print the facts that let a policy name the fields of gRPC's messages"""
    from ftc.cli import descriptors

    print(descriptors.facts(Path(options.descriptors)), end="")
    return Exit.OK


def serve(options: Namespace) -> Exit:
    """run the service that enforces the policies stored in Neutron"""
    try:
        from ftc.serve.main import main
    except ModuleNotFoundError as error:
        raise FtcError(
            f"ftc serve needs {error.name}; install networking-flowtap[serve]"
        ) from None
    main(options.arguments)


def _program(options: Namespace) -> Program:
    # Rights are checked once the cloud has said who is asking.
    program = policy.from_sources(policy.read_files(options.files), admin=True)
    render.diagnostics(program.warnings)
    return program


def _in_mode(options: Namespace, said: verdict.Verdict) -> verdict.Verdict:
    return audit.of(said) if options.mode == Mode.AUDIT else said


def _limits(options: Namespace) -> Limits:
    return Limits(
        options.max_seconds, int(options.max_megabytes), int(options.max_rows)
    )


def _inputs(
    options: Namespace, program: Program, source: world.Inventory
) -> tuple[Facts, dict[str, str]]:
    lint.require_rights(program, source.scope.admin)
    facts = source.facts(program.datasource_tables, for_plan=True)
    verdict.require_inputs(program, facts)
    return facts, source.scope.owners(program.policies, options.name)


def _plan(
    options: Namespace, program: Program, source: world.Inventory
) -> tuple[plan.Plan, verdict.Verdict, Facts]:
    facts, owners = _inputs(options, program, source)
    said = _in_mode(options, verdict.decide(program, facts, owners, _limits(options)))
    for row in said.warnings:
        render.note(row)
    for row in said.not_executed:
        render.note(f"not run, as ftc runs only FlowTap's actions: {row}")
    files = {} if options.name else ownership.files_of(options.files, source.scope)
    existing, taken = ownership.own(source.contracts(said.owners), files)
    said = said.without_books(taken)
    stated = {owners[table.policy] for table in (*program.rules, *program.facts)}
    # An empty file is more often a failed copy than a wish to stop watching.
    if emptied := {stored.contract.owner for stored in existing} - stated:
        raise FtcError(
            f"the policy '{min(emptied)}' is empty, and has contracts; "
            "to delete them, use ftc destroy"
        )
    if options.allow_unprotect:
        said = dataclasses.replace(said, stranded=())
    had = source.books(set(said.owners) - taken)
    changes = plan.make(said, existing, facts, source.scope, had)
    changes.files = files
    ownership.check(changes)
    if not options.allow_unprotect:
        inputs = program, facts, owners, _limits(options)
        find = functools.partial(safeguard.slips, *inputs)
        safeguard.refuse_slips(said, existing, find)
    return changes, said, facts


def _stored_twin(
    options: Namespace, source: world.Inventory
) -> world.StoredPolicy | None:
    """The stored policy with the file's text, unless the file has contracts too."""
    if options.name or len(options.files) > 1 or not isinstance(source, world.Live):
        return None
    files = ownership.files_of(options.files, source.scope)
    if not files or source.contracts(list(files)):
        return None
    return source.policy_with(policy.read_files(options.files)[0].text)


def _place(
    options: Namespace, source: world.Inventory, changes: plan.Plan
) -> list[placing.Placed]:
    if options.no_placement:
        return []
    pools = source.pools(changes.unchanged)
    return placing.of(changes, pools, source.now(), options.settle_time)


def _carry_out(
    options: Namespace,
    cloud: world.Live,
    changes: plan.Plan,
    facts: Facts,
    wait: bool,
    timeout: float,
) -> Exit:
    from ftc.cloud import moves
    from ftc.cloud.apply import apply

    text = render.Text(facts)
    placed = _place(options, cloud, changes)
    if options.format == "text":
        lines = (*text.changes(changes), *placing.lines(placed, text))
        print(*lines, sep="\n", flush=True)
    outcome = apply(cloud.client, changes, wait=wait, timeout=timeout)
    for each in placed:
        todo = each.decision.moves
        each.failed.update(moves.carry_out(cloud.client, each.pool, todo, timeout))
    if options.format == "json":
        shown = render.outcome_json(changes, outcome) | placing.as_json(placed)
        print(json.dumps(shown, indent=2))
    else:
        print(*text.outcome(outcome), *placing.outcome(placed, text), sep="\n")
    return Exit.UNCOVERED if outcome.uncovered else Exit.OK


def _find_port(name_or_id: str, facts: Facts) -> str:
    ports = facts.get(schema.PORTS)
    if ports is None or any(row[0] == name_or_id for row in ports):
        return name_or_id
    found = sorted(str(row[0]) for row in ports if row[2] == name_or_id)
    if len(found) == 1:
        return found[0]
    if found:
        raise FtcError(f"several ports are named '{name_or_id}'; use an id: {found[0]}")
    if (
        name_or_id in (titles := schema.pod_titles(facts)).values()
        or name_or_id in titles
    ):
        raise FtcError(f"'{name_or_id}' is a pod; give it with --pod")
    names = (str(row[2]) for row in ports)
    hint = did_you_mean(name_or_id, names, "is it in another project?")
    raise FtcError(f"the policy sees no port '{name_or_id}'; {hint}")


def _write(path: Path, text: str) -> None:
    """All or nothing: a failure must not cut the previous snapshot short."""
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, "utf-8")
            return
        with _scratch_beside(path.resolve()) as scratch:
            scratch.write_text(text, "utf-8")
            os.replace(scratch, path.resolve())
    except OSError as error:
        raise FtcError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ftc-") as directory:
        yield Path(directory, path.name)
