"""What a transaction did that others must hear of."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


@dataclass
class News:
    sources: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The changed sources of each host."""
    notifications: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    alerts: list[dict[str, Any]] = field(default_factory=list)
    """The server's own, without the attributes that they have no value for."""
    closings: set[str] = field(default_factory=set)
    """The ports that have begun or ceased to be closed without FlowTap's flows."""
    guarded: set[str] = field(default_factory=set)
    """The projects whose new ports must wait for FlowTap from now on."""
    books: set[str] = field(default_factory=set)
    """The address books that have changed."""
    members: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The monitors whose sources may have to choose anew, each with the ports of
    its members that changed."""
