"""What ``flowtap-pods status`` and ``explain`` say."""

import collections
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from flowtap.pod_sync import Alert
from flowtap.pods.compile import chains
from flowtap.pods.compile.node import Standing, State
from flowtap.pods.enforcer import InForce
from flowtap.pods.errors import PodsError
from flowtap.pods.layout import Deed
from flowtap.pods.policy import PolicyFiles
from flowtap.pods.stack import Stack
from flowtap.pods.tunnel import WIREGUARD_PORT, Tunnel
from flowtap.pods.world import Pod
from ftc.compile import explain, verdict
from ftc.compile.rules import words
from ftc.engine.evaluation import Model
from ftc.errors import FtcError

# WireGuard shakes hands every two minutes.
_SILENCE_SECONDS = 200
_ALERTS = 10


class Query(Struct, tag="query"):
    #: The one to explain.
    pod: str | None = None


@dataclass(frozen=True)
class Report:
    node: str
    policy: PolicyFiles
    now: InForce | None
    stack: Stack
    tunnel: Tunnel | None
    alerts: list[Alert]
    troubles: list[str]

    def answer(self, query: Query) -> dict[str, Any]:
        now = self.now
        if query.pod is None:
            members = now.nodes[self.node].members if now else {}
            return {
                "node": self.node,
                "mode": self.policy.mode,
                "troubles": [*self.troubles, *(self._unreached(now) if now else ())],
                "warnings": now.said.warnings if now else (),
                "pods": list(self._pods(now)) if now else [],
                "members": [
                    {
                        "monitor": n,
                        "mode": m.mode,
                        "is_running": m.is_running,
                        "pods": len(m.tags),
                    }
                    for n, m in sorted(members.items())
                ],
            }
        if not now:
            raise PodsError(f"no policy is in force: {'; '.join(self.troubles)}")
        return {"lines": list(self._explain(now, self._find(now, query.pod)))}

    def _unreached(self, now: InForce) -> Iterator[str]:
        heard = self.tunnel.last_heard() if self.tunnel else {}
        for name, node in sorted(now.world.nodes.items()):
            if name not in now.nodes:
                yield f"{name} has another kind of tunnel, so the CNI is used"
            elif heard.get(node.key, time.time()) < time.time() - _SILENCE_SECONDS:
                yield f"{name} is silent at {node.address}, UDP port {WIREGUARD_PORT}"

    def _pods(self, now: InForce) -> Iterator[dict[str, Any]]:
        for id, spliced in sorted(
            now.spliced.items(), key=lambda p: p[1].arrival.title
        ):
            arrival, standing = spliced.arrival, now.standings[id]
            ruled = (stage.rules for stage in standing.stages if stage.rules)
            yield {
                "pod": arrival.title,
                "uid": arrival.uid,
                "addresses": arrival.addresses,
                "services": sorted({chains.parsed(text).service for text in ruled}),
                "state": standing.state,
                "details": standing.details,
                "is_direct": not self._detour(now, id),
                "counters": self.stack.counters(id),
            }
        known = {each.arrival.uid for each in now.spliced.values()}
        for pod in now.world.pods.values():
            if pod.node == self.node and pod.addresses and pod.uid not in known:
                yield {
                    "pod": pod.title,
                    "uid": pod.uid,
                    "addresses": pod.addresses,
                    "services": [],
                    "is_direct": False,
                    "counters": {},
                    "state": State.ERROR,
                    "details": ["it has no stack, so nothing is enforced; restart it"],
                }

    def _detour(self, now: InForce, id: int) -> str:
        """Why its frames go through its CNI."""
        pod = now.world.pods.get(now.spliced[id].arrival.uid)
        if not now.spliced[id].network:
            return 'the plugin\'s configuration lacks "direct": true'
        return f"of {pod.held_by}" if pod and pod.held_by else ""

    def _find(self, now: InForce, name: str) -> Pod:
        found = [
            pod
            for pod in now.world.pods.values()
            if name in (pod.uid, pod.title, pod.name, *pod.addresses)
        ]
        if not found:
            raise PodsError(f"there is no pod {name!r}")
        if found[1:]:
            raise PodsError(
                f"{name!r} is {' and '.join(sorted(p.title for p in found))}"
            )
        return found[0]

    def _explain(self, now: InForce, pod: Pod) -> Iterator[str]:
        addresses = ", ".join(pod.addresses) or "no address"
        yield f"Pod {pod.title} ({addresses}) is on {pod.node}."
        ids = [id for id, each in now.spliced.items() if each.arrival.uid == pod.uid]
        for id in ids:
            standing = now.standings[id]
            yield f"The stack at {now.spliced[id].interface} is {standing.state}."
            yield from (f"  {detail}" for detail in standing.details)
            if detour := self._detour(now, id):
                yield f"Its frames go through its CNI, because {detour}."
            else:
                yield "Its frames go directly to other pods."
            yield from _chain(standing)
            counters = self.stack.counters(id).items()
            if shown := ", ".join(f"{n} {name}" for name, n in counters if n):
                yield f"Counted: {shown}."
        if not ids:
            yield "It has no stack on this node."
        if pod.resolvers:
            yield f"It may ask these for names: {', '.join(pod.resolvers)}."
        if pod.probes:
            yield f"The kubelet may probe TCP {', '.join(map(str, pod.probes))}."
        yield from ("", *self._reasons(now, pod))
        told: collections.Counter[tuple[str, str]] = collections.Counter()
        for alert in self.alerts:
            if alert.pod_uid == pod.uid:
                told[f"{alert.verdict} {alert.rule}", _subject(alert)] += alert.count
        yield from ("", "Its last alerts:") if told else ()
        for (kind, subject), count in list(told.items())[-_ALERTS:]:
            yield f"  {kind} x{count}: {subject}"

    def _reasons(self, now: InForce, pod: Pod) -> Iterator[str]:
        program = self.policy.program
        try:
            facts = verdict.without_cloud(program, now.world.facts)
            model = Model(program, facts, keep_history=True)
            explainer = explain.Explainer(model)
            rows = explain.taps_of(model, pod.uid) + explain.protections_of(
                model, pod.uid
            )
            yield "It is selected:" if rows else "It is not selected:"
            for table, row in rows:
                yield from ("", *explainer.why(table, row))
            if not rows:
                yield from explainer.why_no_tap(pod.uid)
        except FtcError as error:
            yield f"The policy fails: {error}"


def _chain(standing: Standing) -> Iterator[str]:
    for at, stage in enumerate(standing.stages):
        if stage.rules:
            rules = chains.parsed(stage.rules)
            yield f"{at + 1}. The rules of {rules.service}, from {stage.owner}:"
            yield from (f"     {line}" for line in words.describe(stage.rules))
        if stage.monitor:
            verb = "Copies" if stage.deed is Deed.COPY else "Redirects"
            flows = " or ".join(f"'{t.flow}'" if t.flow else "all" for t in stage.taps)
            where = f" on {standing.members[at]}" if at in standing.members else ""
            flows = flows or "what is read"
            yield f"{at + 1}. {verb} {flows} to {stage.monitor}{where}."


def _subject(alert: Alert) -> str:
    source = alert.src_service or alert.src_ip
    if not alert.dst_ip:
        return f"as {source}" if source else alert.detail
    what = alert.request or f"{alert.protocol} {alert.dst_port or ''}"
    return f"{source} to {alert.dst_service or alert.dst_ip} {what}".rstrip()
