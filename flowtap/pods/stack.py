"""The programs and maps in the kernel, which outlast the daemon."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

from flowtap import bpf
from flowtap.pods import layout
from flowtap.pods.compile.contents import Contents, Entries
from flowtap.pods.home import Home

OBJECT = Path(__file__).with_name("bpf") / "stack.bpf.o"
_VERSION = "_1"
_LOOPBACK, _ID = 1, layout.PODS - 1
# The private namespace's idle loopback device holds one of each, and so all maps.
_PROGRAMS = "from_pod", "from_host", "from_member", "from_tunnel"
_WRITTEN = [each.name for each in dataclasses.fields(Contents)]


class Stack:
    def __init__(self, home: Home, tunnel_port: int, is_audit: bool) -> None:
        """Takes over the maps of an earlier daemon, and replaces its programs."""
        self._home, self._terms = home, (layout.port(tunnel_port), is_audit)
        with home.entered(), contextlib.ExitStack() as undo:
            shared: dict[str, int] = {}
            for priority in range(1, len(_PROGRAMS) + 1):
                if old := undo.enter_context(bpf.tc_program(_LOOPBACK, priority)):
                    shared |= {
                        name: held.descriptor
                        for name, held in old.maps.items()
                        if name.endswith(_VERSION)
                    }
            self._object = bpf.Object(OBJECT, shared)
            for priority, name in enumerate(_PROGRAMS, 1):
                self._object.attach(name, _LOOPBACK, priority=priority)
        self._held = {name: dict(self._map(name).items()) for name in _WRITTEN}
        self._has_lost_pods, self._changes = True, 0
        self._renew()
        self.attach(home.devices())

    def _map(self, name: str) -> bpf.Map:
        return self._object.map(name + _VERSION)

    def attach(self, devices: Collection[int]) -> None:
        with self._home.entered():
            for index in devices:
                if name := _program_for(index):
                    self._object.attach(name, index)

    def write(self, wanted: Contents) -> None:
        """No packet meets an entry that refers to a missing one.

        If a map is full, what is revoked goes all the same, and so makes room.
        """
        tallies = self._map("tallies")
        for key in wanted.pods.keys() - self._held["pods"].keys():
            tallies.put(key, bytes(layout.TALLY.size))
        gone = self._held["pods"].keys() - wanted.pods.keys()
        changes = self._changes
        try:
            for name in _WRITTEN:
                self._put(name, getattr(wanted, name))
        finally:
            for name in reversed(_WRITTEN):
                self._prune(name, getattr(wanted, name))
            for key in gone:
                tallies.discard(key)
                self._has_lost_pods = True
            if self._changes != changes:
                self._renew()
        # One that is still unknown comes back with its next packet.
        for _ in self._map("strangers").items(removing=True):
            pass

    def _put(self, name: str, wanted: Entries) -> None:
        held, table = self._held[name], self._map(name)
        for key, value in wanted.items() - held.items() if wanted != held else ():
            table.put(key, value)
            held[key] = value
            self._changes += 1

    def _prune(self, name: str, wanted: Entries) -> None:
        held, table = self._held[name], self._map(name)
        for key in held.keys() - wanted.keys():
            table.discard(key)
            del held[key]
            self._changes += 1

    def _renew(self) -> None:
        """Has every session judged again, at its next packet."""
        settings, first = self._map("settings"), layout.NUMBER.pack(0)
        generation = layout.SETTINGS.unpack(settings.get(first) or b"")[2]
        mirrors = map(layout.address, layout.MIRRORS)
        following = generation % 0xFFFFFFFF + 1
        settings.put(first, layout.SETTINGS.pack(*mirrors, following, *self._terms))

    def counters(self, pod: int) -> dict[str, int]:
        tally = self._map("tallies").get(layout.NUMBER.pack(pod))
        counts = layout.TALLY.unpack(tally or bytes(layout.TALLY.size))
        return dict(zip(layout.COUNTERS, counts, strict=True))

    def take_sightings(self) -> Iterator[tuple[bytes, bytes]]:
        return self._map("sightings").items(removing=True)

    def forget_sessions(self) -> None:
        """Those of pods that have gone. No other pod could ever find them."""
        if not self._has_lost_pods:
            return
        self._has_lost_pods = False
        for name in ("lasting", "brief", "fragments"):
            table = self._map(name)
            for key, _ in table.items():
                whose = layout.SESSION_KEY.unpack(key)[-1]
                # A fragment's is a device, and for a session that is in the upper bits.
                id = whose % layout.OUTER if name == "fragments" else whose >> 8 & _ID
                if id <= _ID and layout.NUMBER.pack(id) not in self._held["pods"]:
                    table.discard(key)


def _program_for(device: int) -> str | None:
    if device >= layout.OUTER:
        return "from_host"
    if device >= layout.MEMBERS:
        return "from_member"
    if device >= layout.TUNNEL:
        return "from_tunnel"
    return "from_pod" if _LOOPBACK < device < layout.PODS else None
