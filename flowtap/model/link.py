"""Who talked to whom at a watched port, and which of that to forget first."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from flowtap.model.shares import surplus

_FIRST_EPHEMERAL_PORT = 32768


class Ends(NamedTuple):
    """What the connections of one link have in common."""

    src_ip: str
    dst_ip: str
    protocol: str
    dst_port: int | None


class Tally(NamedTuple):
    #: The connections that have ended. It is 0 while the only one is still open.
    ended: int
    #: In Unix seconds.
    first_seen: float
    last_seen: float
    #: Whether the server took up any of them.
    answered: bool


def looks_like_a_reply(src_port: int, dst_port: int) -> bool:
    """For a packet of a connection whose start was missed."""
    return dst_port >= _FIRST_EPHEMERAL_PORT > src_port


def expendable(links: Mapping[Ends, Tally], most: int) -> list[Ends]:
    """The links of one port that must go, for ``most`` to be left.

    A scan, a sweep and the clients of a public server each make a crowd of like
    links, and the largest crowd pays. Within it, those go first that were seen only
    once, and of these the oldest.
    """
    if len(links) <= most:
        return []
    choices = {ends: _crowds(ends, tally) for ends, tally in links.items()}
    sizes = Counter(crowd for crowds in choices.values() for crowd in crowds)
    members = defaultdict(list)
    for ends, crowds in choices.items():
        members[max(crowds, key=sizes.__getitem__)].append(ends)

    def worth(ends: Ends) -> tuple[bool, float]:
        # An open connection is reported again and again, and so counts as repeated.
        return links[ends].ended != 1, links[ends].last_seen

    lost = surplus({crowd: len(some) for crowd, some in members.items()}, most)
    return [
        ends
        for crowd, count in lost.items()
        for ends in sorted(members[crowd], key=worth)[:count]
    ]


def _crowds(ends: Ends, tally: Tally) -> list[Hashable]:
    client, server, protocol, port = ends
    if not tally.answered:
        # The addresses of an unanswered packet can be forged, so links are not grouped
        # by them.
        return [("unanswered", protocol)]
    return [
        ("scan", client, server),
        ("sweep", client, protocol, port),
        ("public", server, protocol, port),
    ]
