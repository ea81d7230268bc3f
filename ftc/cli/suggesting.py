"""What ``ftc suggest`` prints and draws."""

import json
from argparse import Namespace
from collections import Counter
from typing import Any, NamedTuple

from ftc import policy
from ftc.cli import render, world
from ftc.engine.evaluation import Model
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError
from ftc.suggest import comparison, graph, logs, spelling
from ftc.suggest.current import Current
from ftc.suggest.usage import Usage
from ftc.suggest.writer import Suggestion, gap_warnings

_MONITOR = "guard"


class Advice(NamedTuple):
    text: str
    graph: graph.Graph


def check(options: Namespace) -> None:
    is_named = options.files or options.monitor
    if not options.logs and (options.facts is not None or not is_named):
        raise FtcError(
            "give logs; or give no --facts, and --monitor for its logs or --policy for "
            "the links that the cloud has seen"
        )
    if options.compare and not options.files:
        raise FtcError("--compare needs the policy to compare with: give --policy")
    if options.facts is not None and not options.files:
        raise FtcError("--facts is for a policy's services: give --policy too")
    if options.format == "json" and not options.compare:
        raise FtcError("a policy is text; --format json goes with --compare")
    if not spelling.can_quote(options.monitor or _MONITOR):
        raise FtcError("a policy cannot hold this --monitor; give the monitor's id")


def links_of(options: Namespace, source: world.Inventory) -> list[dict[str, Any]]:
    """All that are known. Beside logs, only those that monitors may not have seen."""
    cluster = source.cluster if isinstance(source, world.Live) else source
    links = []
    if isinstance(cluster, world.Cluster):
        links = cluster.pod_links(options.namespace)
    if options.logs or options.monitor:
        return links + _unmonitored(source)
    if isinstance(source, world.Live):
        links += source.links()
    if not links:
        raise FtcError(
            f"the {'cluster' if cluster else 'cloud'} has seen no link yet; apply a "
            "policy with flowtap:isolate in audit mode, and let the services run"
        )
    return links


def _unmonitored(source: world.Inventory) -> list[dict[str, Any]]:
    contracts = (stored.contract for stored in source.known_contracts())
    ports = {
        c.src_port_id for c in contracts if c.rules and (c.offload or not c.destination)
    }
    if ports and isinstance(source, world.Live):
        return [link for link in source.links() if link["port_id"] in ports]
    if ports:
        _warn("the logs lack the connections that switches decide; leave out --facts")
    return []


def advise(
    options: Namespace, model: Model | None, links: list[dict[str, Any]]
) -> Advice:
    current = Current(model) if model else None
    logged = logs.read(options.logs, _warn) if options.logs else Counter()
    if options.monitor and not options.logs:
        cloud = world.Live(options)
        logged = logs.of_records(cloud.logs(options.monitor, logs.NAMES, _warn), _warn)
        if not (logged or links):
            raise FtcError(
                f"the monitor {options.monitor} has logged no connection of this "
                "project yet; have it watch the services, and let them run"
            )
    traffic: dict[logs.Seen, int] = logs.joined(logged, logs.of_links(links))
    observed = {seen: count for seen, count in traffic.items() if seen.by_monitor}
    if current is None and 0 < len(observed) < len(traffic):
        # Their addresses would become services beside the ports that have them.
        _warn("only the monitor's observations are used; for all logs, give --policy")
        traffic = observed
    if current is None and any(seen.client.may_be_pod for seen in traffic):
        _warn("pods' addresses change; give --policy, to name them by their labels")
    usage = Usage(traffic, current, apart=not options.compare)
    if not usage.uses:
        raise FtcError(
            "none of the logs' traffic is of the policy's services; are the logs of "
            "this project, and are its ports tagged?"
        )
    if options.compare and current:
        findings = comparison.compare(usage, current)
        for warning in gap_warnings(usage):
            _warn(warning)
        title = f"{current.name} against the traffic seen"
        if options.format == "json":
            text = json.dumps(comparison.as_json(findings), indent=2) + "\n"
        else:
            text = "".join(f"{line}\n" for line in comparison.text(findings))
    else:
        suggestion = Suggestion(usage, current)
        findings, title = comparison.of_draft(suggestion.draft), "The traffic seen"
        text = suggestion.text(options.monitor or _MONITOR)
        for warning in suggestion.warnings:
            _warn(warning)
        try:
            policy.from_text(text, admin=True)
        except PolicyError as error:
            first = error.errors[0]
            _warn(f"the policy needs an edit at line {first.line}: {first.message}")
    return Advice(text, comparison.graph(findings, usage.protected, title))


def _warn(message: str) -> None:
    render.note(f"warning: {message}")
