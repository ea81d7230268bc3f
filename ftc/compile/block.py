"""Read the rows of ``execute[flowtap:edge_block]`` as contracts."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Iterator

from flowtap.model.contract import Action
from flowtap.model.rules import Network
from ftc.compile import tap
from ftc.compile.contract import Contract, Uncovered, default_delivery
from ftc.language.values import Row, Value, show

# So many of the longest prefixes fit in a filter.
_IN_A_CONTRACT = 80


def read_prefix(value: Value) -> Network:
    try:
        if isinstance(value, str) and "%" not in value:
            return ipaddress.ip_network(value.strip(), strict=False)
    except ValueError:
        pass
    raise tap.TapError(
        f"{show(value)[:60]} is not an address or a prefix",
        'write one such as "198.51.100.0/24"',
    )


def of(rows: Iterable[Row], owner: str) -> Iterator[Contract | Uncovered]:
    prefixes: dict[tuple[str, int], set[Network]] = defaultdict(set)
    for port, prefix in rows:
        try:
            network = read_prefix(prefix)
            prefixes[tap.read_port(port), network.version].add(network)
        except tap.TapError as error:
            yield Uncovered(str(port)[:255], str(error))
    for (port_id, _), some in sorted(prefixes.items()):
        texts = list(map(str, sorted(some)))
        for at in range(0, len(texts), _IN_A_CONTRACT):
            flow = "nw_src = {" + ", ".join(texts[at : at + _IN_A_CONTRACT]) + "}"
            yield Contract(
                *(owner, port_id, "", tap.read_flow(flow), Action.BLOCK.value),
                delivery=default_delivery(Action.BLOCK),
            )
