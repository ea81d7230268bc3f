"""Expand a filter into the OpenFlow matches that Open vSwitch accepts."""

import functools
import itertools
from collections.abc import Mapping

from flowtap.model.filter.fields import WIDTHS
from flowtap.model.filter.stacks import stacks
from flowtap.model.filter.values import Block
from flowtap.model.flow import Flow

__all__ = ["WIDTHS", "Match", "as_match", "expand"]

Match = tuple[tuple[str, int, int], ...]
"""Field, value and mask, sorted by field, with prerequisites.

The fields are os-ken's, and ``addr_hash`` and ``conn_hash``, which the agent
computes. The mask of an exact match has all of the field's `WIDTHS` bits. On
the wire ``eth_type``, ``ip_proto`` and ``icmpv6_type`` must come first, which
os-ken's own order does not ensure.
"""


def as_match(blocks: Mapping[str, Block]) -> Match:
    return tuple(
        (name, value, mask) for name, (value, mask) in sorted(blocks.items()) if mask
    )


@functools.lru_cache(maxsize=4096)
def expand(flow: Flow) -> tuple[Match, ...]:
    """A frame meets the filter if it meets any of these."""
    matches = {
        as_match(dict(zip(stack, choice, strict=True)))
        for stack in stacks(dict(flow.terms))
        for choice in itertools.product(*stack.values())
    }
    return tuple(sorted(matches))
