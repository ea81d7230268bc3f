"""Which of a monitor's members serve the pods of a node."""

import functools
from collections.abc import Mapping

from flowtap.model import rendezvous
from flowtap.pod_sync import Announcement
from flowtap.pods.compile.chains import Stage

_FALLBACKS = 2


def candidates(
    node: str, stage: Stage, nodes: Mapping[str, Announcement]
) -> tuple[str, ...]:
    """The nodes of those members, the best first. All nodes come to the same list."""
    having = frozenset(
        name
        for name, each in nodes.items()
        if (member := each.members.get(stage.monitor)) and member.mode is stage.mode
    )
    return _ranked(node, having)


@functools.lru_cache(maxsize=1 << 14)
def _ranked(node: str, having: frozenset[str]) -> tuple[str, ...]:
    others = sorted(having - {node}, key=lambda other: rendezvous.draw(node, other, 1))
    return (*having & {node}, *others[:_FALLBACKS])
