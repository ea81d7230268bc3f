"""Divide a contract's frames among the members of a pool.

SPREAD hashes the frame into a bucket, POOL turns the bucket into a member's index,
and MEMBER sends it down the contract's channel to that member.
"""

import collections
from collections.abc import Iterator

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, Hash, Load, Resubmit, SwitchFlow
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.members import Pool
from flowtap_agent.compile.pipeline import Table

RESUBMITS = 3

# This differs from the basis of the filters' hashes. Otherwise the frames that a filter
# samples would fill only a few buckets.
_BASIS = 0x5EED
_BY_ADDRESSES = Hash(p.BUCKET, with_ports=False, basis=_BASIS)


def node_flows() -> Iterator[SwitchFlow]:
    yield flow(
        Table.SPREAD,
        priorities.Spread.BY_CONNECTION,
        [],
        [Hash(p.BUCKET, with_ports=True, basis=_BASIS)],
    )
    # All fragments of a datagram must reach one member, and only the first shows its
    # protocol.
    for family in p.IP_TYPES:
        terms = [p.ETH_TYPE.equals(family), p.FRAGMENT.equals(1)]
        yield flow(Table.SPREAD, priorities.Spread.FRAGMENT, terms, [_BY_ADDRESSES])


def _key(pool: Pool) -> list[Load]:
    parts = divmod(pool.number, 2**32)
    return [register.load(part) for register, part in zip(p.POOL, parts, strict=True)]


def pool_flows(pool: Pool) -> frozenset[SwitchFlow]:
    key = [load.target.equals(load.value) for load in _key(pool)]
    buckets = pool.buckets()
    ((commonest, _),) = collections.Counter(buckets).most_common(1)
    exceptions = (
        flow(
            Table.POOL,
            priorities.Pool.BUCKET,
            [*key, p.BUCKET.equals(bucket)],
            [p.MEMBER.load(index)],
        )
        for bucket, index in enumerate(buckets)
        if index != commonest
    )
    return frozenset(
        {
            flow(
                Table.POOL, priorities.Pool.COMMONEST, key, [p.MEMBER.load(commonest)]
            ),
            *exceptions,
        }
    )


def divide(pool: Pool, by_connection: bool) -> list[Action]:
    return [
        Resubmit(Table.SPREAD) if by_connection else _BY_ADDRESSES,
        *_key(pool),
        Resubmit(Table.POOL),
        Resubmit(Table.MEMBER),
    ]
