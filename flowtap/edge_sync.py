"""What an edge's shard and the server say to each other.

A shard makes one `Call` after another. Each `Answer` is read from one snapshot of the
database, and has the whole rules of each address that it names. So answers that are
applied in order always end at the truth, and one that is lost does no harm.
"""

import struct
from collections.abc import Iterable
from typing import Annotated

import msgspec

from flowtap.model.contract import FailureMode
from flowtap.model.edge import PORTS, Rule
from flowtap.model.rules import Mode

API_PATH = "flowtap-edge-calls"
ADDRESSES_IN_A_REPORT = 500
DENIALS_OF_AN_ADDRESS = 20
HITTERS_IN_A_REPORT = 1000

#: The source's halves, with IPv4 at the top; the first and last port; the protocol; the
#: source's length; whether it blocks. With protocol 0, the "ports" are protocols.
RULE = struct.Struct("<QQHHBB?x")

_Name = Annotated[str, msgspec.Meta(pattern=r"\A[ -\ud7ff]{0,255}\Z")]
_Address = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f:.]{2,45}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class Traffic(msgspec.Struct, array_like=True, frozen=True):
    """Like packets between one public address and one peer."""

    address: _Address
    peer: _Address
    protocol: _Count
    port: _Count


class Drops(msgspec.Struct, array_like=True):
    """What was denied at an address since the last report."""

    address: _Address
    project_id: _Name
    packets: _Count
    examples: Annotated[list[Traffic], msgspec.Meta(max_length=DENIALS_OF_AN_ADDRESS)]


class Report(msgspec.Struct):
    mode: Mode | None
    """None unless it has all the rules."""
    addresses: _Count
    packets: dict[_Name, _Count]
    """By outcome."""
    drops: Annotated[list[Drops], msgspec.Meta(max_length=ADDRESSES_IN_A_REPORT)]
    hitters: Annotated[
        list[tuple[Traffic, _Count]], msgspec.Meta(max_length=HITTERS_IN_A_REPORT)
    ]
    """With their packets a minute."""


class Call(msgspec.Struct):
    edge: _Name
    """Its name or id. It may be empty where the cloud has only one."""
    host: _Name
    session: _Name = ""
    done: list[_Count] = []
    """The `Answer.changes` that are in force."""
    after: _Name | None = None
    """Asks for a page of all addresses: empty for the first, and then the cursor."""
    subnet_ids: list[_Name] = []
    """Asks for all addresses of these."""
    report: Report | None = None


class Group(msgspec.Struct, array_like=True, gc=False):
    """Addresses or prefixes of one project and IP version that have the same rules."""

    project_id: str
    rules: bytes
    addresses: list[str]


class Subnet(msgspec.Struct, frozen=True):
    """Nothing is admitted at an address of it that no `Group` has."""

    id: str
    cidr: str
    foreign: tuple[str, ...] = ()
    """Its parts outside the allocation pools, which may be other machines'."""


class Answer(msgspec.Struct):
    edge_id: str
    session: str
    """A new one means that changes were missed. The answer then has the first page."""
    mode: Mode
    failure_mode: FailureMode
    shards: list[str]
    """The hosts among which projects are divided."""
    changes: list[int] = []
    groups: list[Group] = []
    gone: list[str] = []
    subnets: list[Subnet] | None = None
    """All of them, if they may have changed."""
    cursor: str | None = None
    """With a page. It is empty after the last."""


def pack(rules: Iterable[Rule]) -> bytes:
    packed = []
    for rule in rules:
        protocol, first, last = rule.protocol or 0, rule.ports[0], rule.ports[-1]
        if rule.ports == PORTS:
            protocol, first, last = 0, protocol, protocol or 255
        for source in rule.sources:
            number = int(source.network_address) << 128 - source.max_prefixlen
            fields = first, last, protocol, source.prefixlen, rule.blocks
            packed.append(RULE.pack(*divmod(number, 1 << 64), *fields))
    return b"".join(sorted(set(packed)))
