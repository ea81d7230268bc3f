"""What a policy asks of the nodes, for people and as JSON."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ftc.cli import render
from ftc.compile import books
from ftc.compile.contract import Contract, as_json
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.diagnostics import did_you_mean, plural
from ftc.language.values import printable

_NAMES_SHOWN = 5


def find(title: str, facts: Facts) -> str:
    """The uid of the pod ``NAMESPACE/NAME``."""
    if schema.PODS not in facts:
        raise FtcError("the policy reads no kubernetes: table, so it selects no pod")
    uids = {name: uid for uid, name in schema.pod_titles(facts).items()}
    if title in uids:
        return uids[title]
    if title in uids.values():
        return title
    hint = "give NAMESPACE/NAME, of a running pod that is not on the host's network"
    raise FtcError(
        f"the policy sees no pod '{title}'; {did_you_mean(title, uids, hint)}"
    )


def lines(said: Verdict, facts: Facts) -> Iterator[str]:
    """Pods that have the same contract share its lines."""
    if schema.PODS not in facts:
        return
    titles, text = schema.pod_titles(facts), render.Text(facts)
    groups: dict[Contract, list[str]] = defaultdict(list)
    for uid in sorted(said.pods, key=titles.__getitem__):
        for contract in said.pods[uid]:
            groups[dataclasses.replace(contract, src_port_id="")].append(titles[uid])
    for contract, names in groups.items():
        more = len(names) - _NAMES_SHOWN
        shown = ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
        yield from text.of_pods(contract, shown)
    yield from unserved(said, facts)
    count = plural(sum(map(len, groups.values())), "contract")
    yield (
        f"For the nodes to enforce: {count} of {plural(len(said.pods), 'pod')}. They "
        "read the policy from their own files, which ftc does not change."
    )


def unserved(said: Verdict, facts: Facts, only: str | None = None) -> Iterator[str]:
    titles = schema.pod_titles(facts)
    for uid, reason in said.unserved_pods.items():
        if only in (None, uid):
            yield printable(f"! unserved {titles[uid]}: {reason}")


def as_document(said: Verdict, facts: Facts) -> dict[str, Any]:
    if schema.PODS not in facts:
        return {}
    fill = {owner: books.filler(sets) for owner, sets in said.books.items()}
    return {
        "pods": [
            {
                "uid": uid,
                "pod": title,
                "contracts": [
                    as_json((fill[c.owner](c) if c.owner in fill else c).attributes())
                    for c in said.pods.get(uid, ())
                ],
                "unserved": said.unserved_pods.get(uid),
            }
            for uid, title in sorted(
                schema.pod_titles(facts).items(), key=lambda p: p[1]
            )
            if uid in said.pods or uid in said.unserved_pods
        ]
    }
