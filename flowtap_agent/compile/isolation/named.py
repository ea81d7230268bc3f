"""The flows for an address that a port has been told for its peers' names.

NAMED asks RULE once more for each such peer, so its permits add to those of the
service that has the address itself.
"""

import functools
from collections.abc import Iterator
from ipaddress import ip_network

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, Bits, Move, Resubmit, SwitchFlow
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table

# Each costs a frame two resubmits.
_MOST_PERMITS = 64


def misses(contract: int) -> Iterator[SwitchFlow]:
    """Have the datapath cache each verdict for one address alone.

    A wider one would outlast an answer by a moment, in which the port connects.
    """
    for version, field in r.DESTINATIONS.items():
        terms = [p.CONTRACT.equals(contract), p.INGRESS.equals(0), r.OPENS.equals(1)]
        terms.append(p.ETH_TYPE.equals(r.TYPES[version]))
        words = (Bits(field.field, 32, at) for at in range(0, field.width, 32))
        moves = [Move(word, r.PERMITS[0]) for word in words]
        yield flow(Table.NAMED, priorities.Named.MISS, terms, moves)


@functools.lru_cache(maxsize=1 << 14)
def flows(
    stage: tuple[int, int, int],
    address: str,
    live: frozenset[int],
    known: frozenset[int],
) -> frozenset[SwitchFlow]:
    """``stage`` is the ofport, the position and the contract's number.

    The ``known`` permits serve open connections, and the ``live`` ones open new ones.
    """
    ofport, position, contract = stage
    network = ip_network(address)
    version = network.version

    def then(ingress: int, opens: int, allowing: frozenset[int]) -> SwitchFlow:
        terms = [p.CONTRACT.equals(contract), p.INGRESS.equals(ingress)]
        terms += [r.OPENS.equals(opens), p.ETH_TYPE.equals(r.TYPES[version])]
        terms += r.within(r.REMOTES[ingress][version], network)
        actions: list[Action] = [r.LISTED.load(1)]
        for number in sorted(known, key=lambda n: (n not in live, n))[:_MOST_PERMITS]:
            actions += r.loads(r.PERMITS, number)
            # A monitor that gets a connection's later frames must get its first too.
            for speaks in (0, 1) if number in allowing else (1,):
                actions += [r.SPEAKS.load(speaks), Resubmit(Table.RULE)]
        return flow(Table.NAMED, priorities.Named.ADDRESS, terms, actions)

    near = [p.SOURCE.equals(ofport), p.POSITION.equals(position), *r.looked_up(network)]
    neighbour = flow(
        Table.NEIGHBOUR, priorities.Neighbour.NAMED, near, [r.KNOWN.load(1)]
    )
    return frozenset(
        {then(0, 1, live), then(0, 0, known), then(1, 0, known), neighbour}
    )
