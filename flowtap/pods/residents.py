"""The pods that have a stack on this node, from their arrival to their departure."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from flowtap import files
from flowtap.pods import layout, splice
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home
from flowtap.pods.splice import Interface
from flowtap.pods.world import Arrival, Spliced


class Residents:
    """Any thread may call it."""

    def __init__(self, home: Home, state: Path, changed: Callable[[], None]) -> None:
        self._home, self._path, self._changed = home, state / "pods.json", changed
        #: It is held while devices change.
        self.lock = threading.RLock()
        saved = msgspec.convert(files.load(self._path) or [], list[Spliced])
        #: By id. A new object after each change.
        self.all = {each.id: each for each in saved}

    def admit(
        self,
        arrival: Arrival,
        container: str,
        network: str,
        interface: Interface,
        mtu: int,
        attach: Callable[[list[int]], None],
    ) -> int:
        """Returns its id. The pod is closed until the next pass."""
        addresses = sorted(
            (a["address"] for a in interface.addresses), key=splice.is_link_local
        )
        if len(addresses) >= layout.ADDRESSES:
            raise PodsError(
                f"{interface.name} has {len(addresses)} addresses, and a stack takes "
                f"{layout.ADDRESSES - 1}"
            )
        if not 1 < interface.peer < layout.PODS:
            raise PodsError(f"the host's device has the index {interface.peer}; reboot")
        own = tuple(a for a in addresses if not splice.is_link_local(a))
        new = Spliced(
            *(interface.peer, container, interface.namespace, interface.name),
            *(interface.mac, tuple(addresses), interface.gateways, network),
            arrival._replace(addresses=own),
        )
        self.sweep()
        with self.lock:
            for other in self.all.values():
                if other.id == new.id or not set(own).isdisjoint(other.addresses):
                    raise PodsError(
                        f"{other.arrival.namespace}/{other.arrival.name} has a stack "
                        "with this device or address already"
                    )
            # The pass can begin meanwhile, but only a finished stack is saved.
            before, self.all = self.all, {**self.all, new.id: new}
            self._changed()
            try:
                splice.splice(self._home, interface, min(mtu, interface.mtu), attach)
            except BaseException:
                self._keep(before)
                raise
            self._keep(self.all)
        return new.id

    def dismiss(self, container: str, namespace: str, name: str) -> None:
        """A pod that was found running is known only by its namespace."""
        with self.lock:
            self._evict(
                id
                for id, each in self.all.items()
                if each.interface == name
                and (each.container or each.namespace) in (container, namespace)
            )

    def sweep(self) -> None:
        """Clears away the pods that have gone while no daemon ran."""
        with self.lock:
            there = self._home.devices()
            outers = {index - layout.OUTER for index in there if index > layout.OUTER}
            self._evict((outers | self.all.keys()) - (there & self.all.keys()))

    def _evict(self, ids: Iterable[int]) -> None:
        """The pod's own device stays for its CNI, which reads it to undo its rules."""
        if gone := set(ids):
            self._home.delete(*(layout.OUTER + id for id in gone))
            self._keep({id: e for id, e in self.all.items() if id not in gone})

    def _keep(self, spliced: dict[int, Spliced]) -> None:
        files.save(self._path, msgspec.to_builtins(list(spliced.values())))
        self.all = spliced
        self._changed()

    def release(self) -> None:
        """Gives each pod its CNI's own wiring back."""
        self.sweep()
        for id, each in self.all.items():
            splice.unsplice(self._home, id, each.namespace, each.interface)
            self._keep({i: e for i, e in self.all.items() if i != id})
