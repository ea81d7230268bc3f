"""Service addresses and their endpoints, as entries."""

from collections.abc import Mapping

from flowtap.pods import layout
from flowtap.pods.compile.contents import Contents, Entries
from flowtap.pods.compile.memo import Memo
from flowtap.pods.world import Backs, Front


def add(contents: Contents, fronts: Mapping[Front, Backs], memo: Memo) -> None:
    # A node's port is a front at each node, and all of those share one object.
    values: dict[int, bytes] = {}
    for front, backs in fronts.items():
        if not (backs.endpoints and backs.can_serve(front)):
            continue
        if id(backs) not in values:
            list_id, entries = memo(_of_endpoints, backs.endpoints)
            contents.backs |= entries
            count = len(backs.endpoints)
            values[id(backs)] = layout.FRONT.pack(list_id, count, backs.is_sticky)
        address, port = layout.address(front.address), layout.port(front.port)
        key = layout.SOCKET.pack(address, 0, port, front.protocol, 0)
        contents.fronts[key] = values[id(backs)]


def _of_endpoints(endpoints: tuple[tuple[str, int], ...]) -> tuple[int, Entries]:
    """Each is found by its place in the list, and by itself."""
    id, entries = layout.id_of(endpoints), {}
    for index, (address, port) in enumerate(endpoints):
        place = layout.SOCKET.pack(layout.NOWHERE, id, b"", 0, index)
        packed = layout.address(address), id, layout.port(port), 0, 0
        entries[place] = endpoint = layout.SOCKET.pack(*packed)
        entries[endpoint] = endpoint
    return id, entries
