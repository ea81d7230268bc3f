"""What the daemon wants in the stack's maps."""

from dataclasses import dataclass, field

Entries = dict[bytes, bytes]


@dataclass
class Contents:
    """In the order of writing: a map refers only to those before it.

    Rules, filters and lists of endpoints are named by their content. So a change is
    written beside what is in force, and the one entry that names it makes the switch.
    """

    rules: Entries = field(default_factory=dict)
    matches: Entries = field(default_factory=dict)
    backs: Entries = field(default_factory=dict)
    books: Entries = field(default_factory=dict)
    friends: Entries = field(default_factory=dict)
    channels: Entries = field(default_factory=dict)
    pods: Entries = field(default_factory=dict)
    peers: Entries = field(default_factory=dict)
    fronts: Entries = field(default_factory=dict)
