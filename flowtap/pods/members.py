"""The monitors' members on this node: their devices, their tags and their calls."""

import hashlib
import itertools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from flowtap import files, pod_sync
from flowtap.model.monitor import Mode
from flowtap.model.rules import books
from flowtap.pod_sync import Announcement, Answer, Member
from flowtap.pods import layout
from flowtap.pods.compile import chains, choice
from flowtap.pods.compile.chains import Stage
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home, netlink
from flowtap.pods.world import Pod, World
from ftc.compile.verdict import Verdict

_SILENCE_SECONDS = 10
_TAGS = range(1, 4095)
_MTU = 9000


class _Seat(Struct):
    slot: int
    mode: Mode
    interface: str
    #: The inode of its network namespace.
    namespace: int
    is_running: bool = False
    #: By uid.
    tags: dict[str, int] = field(default_factory=dict)
    #: The pods whose rules it has loaded, in some version.
    ready: set[str] = field(default_factory=set)
    #: Tags are given in turn, since the member tells pods' connections apart by them.
    last_tag: int = 0


class Members:
    """Any thread may call it."""

    def __init__(
        self,
        home: Home,
        state: Path,
        attach: Callable[[list[int]], None],
        changed: Callable[[], None],
    ) -> None:
        self._home, self._path = home, state / "members.json"
        self._attach, self._changed = attach, changed
        self._lock = threading.Lock()
        self._seats = msgspec.convert(files.load(self._path) or {}, dict[str, _Seat])
        self._heard = dict.fromkeys(self._seats, time.monotonic())
        self._answers: dict[str, Answer] = {}

    def announced(self) -> dict[str, Member]:
        with self._lock:
            return {
                name: Member(
                    seat.slot,
                    seat.mode,
                    seat.is_running,
                    {uid: tag for uid, tag in seat.tags.items() if uid in seat.ready},
                )
                for name, seat in self._seats.items()
            }

    def answer(self, call: pod_sync.MemberCall, descriptors: list[int]) -> Answer:
        with self._lock:
            if isinstance(call, pod_sync.Join):
                self._join(call, descriptors)
            if not (seat := self._seats.get(call.monitor)):
                return Answer(is_unknown=True)
            self._heard[call.monitor] = time.monotonic()
            if isinstance(call, pod_sync.Report):
                self._hear(seat, call.report)
            if not isinstance(call, pod_sync.Poll):
                return Answer()
            # Until the first pass, it keeps what an earlier daemon has given it.
            answer = self._answers.get(call.monitor)
            is_news = answer and answer.version != call.version
            return answer if answer and is_news else Answer(version=call.version)

    def _join(self, call: pod_sync.Join, descriptors: list[int]) -> None:
        if len(descriptors) != 1 or not re.fullmatch(r"[\w.-]{1,15}", call.interface):
            raise PodsError(
                "a member needs a network namespace and an interface's name"
            )
        (namespace,), old = descriptors, self._seats.get(call.monitor)
        terms = call.mode, call.interface, os.fstat(namespace).st_ino
        if old and layout.MEMBERS + old.slot in self._home.devices():
            if terms == (old.mode, old.interface, old.namespace):
                return
            self._home.delete(layout.MEMBERS + old.slot)
        self._seats.pop(call.monitor, None)
        free = set(range(layout.SLOTS)) - {seat.slot for seat in self._seats.values()}
        if not free:
            raise PodsError(f"a node takes {layout.SLOTS} members")
        seat = _Seat(min(free), *terms, last_tag=old.last_tag if old else 0)
        index = layout.MEMBERS + seat.slot
        self._home.delete(index)
        peer = {"ifname": call.interface, "mtu": _MTU, "net_ns_fd": namespace}
        with netlink(f"give the member {call.interface}", self._home.path) as links:
            name = f"m{seat.slot}"
            links.link(
                "add", kind="veth", ifname=name, index=index, mtu=_MTU, peer=peer
            )
            self._attach([index])
            links.link("set", index=index, state="up")
        with netlink("start that", f"/proc/self/fd/{namespace}") as links:
            links.link("set", ifname=call.interface, state="up")
        self._seats[call.monitor] = seat
        self._save()

    def _hear(self, seat: _Seat, report: Mapping[str, Any]) -> None:
        is_running = bool(report.get("running"))
        ready = seat.ready | {
            each["port_id"]
            for each in report.get("loaded") or ()
            if seat.tags.get(each["port_id"]) == each["vlan_id"]
        }
        if (is_running, ready) != (seat.is_running, seat.ready):
            seat.is_running, seat.ready = is_running, ready
            self._save()

    def sweep(self) -> None:
        """A member whose namespace has gone is forgotten, and a silent one not used."""
        with self._lock:
            there, before = self._home.devices(), time.monotonic() - _SILENCE_SECONDS
            for name, seat in list(self._seats.items()):
                if layout.MEMBERS + seat.slot not in there:
                    del self._seats[name]
                    self._save()
                elif seat.is_running and self._heard[name] < before:
                    seat.is_running = False
                    self._save()

    def _save(self) -> None:
        files.save(self._path, msgspec.to_builtins(self._seats))
        self._changed()

    def assign(
        self, node: str, world: World, said: Verdict, nodes: Mapping[str, Announcement]
    ) -> None:
        """Gives each member the pods that may use it, its own node's first."""
        wanted: dict[str, dict[str, tuple[Pod, Stage]]] = {
            n: {} for n in nodes[node].members
        }
        pods = (world.pods[uid] for uid in said.pods if wanted and uid in world.pods)
        chosen: dict[tuple[str, str, Mode], bool] = {}
        for pod in sorted(pods, key=lambda pod: (pod.node != node, pod.uid)):
            for stage in chains.of(said.pods[pod.uid]):
                if stage.monitor in wanted and pod.node in nodes:
                    if (key := (pod.node, stage.monitor, stage.mode)) not in chosen:
                        chosen[key] = node in choice.candidates(pod.node, stage, nodes)
                    if chosen[key]:
                        wanted[stage.monitor][pod.uid] = pod, stage
        apart = {o: books.set_apart(sets) for o, sets in said.books.items() if wanted}
        with self._lock:
            for name in wanted.keys() & self._seats.keys():
                seat = self._seats[name]
                self._tag(seat, list(wanted[name])[: len(_TAGS)])
                given = [
                    _assignment(tag, *wanted[name][uid], apart)
                    for uid, tag in seat.tags.items()
                ]
                version = str(layout.id_of(*(each["digest"] for each in given)))
                self._answers[name] = Answer(version=version, assignments=given)

    def _tag(self, seat: _Seat, uids: list[str]) -> None:
        if seat.tags.keys() == set(uids):
            return
        tags = {uid: seat.tags[uid] for uid in uids if uid in seat.tags}
        used = set(tags.values())
        turn = itertools.chain(_TAGS[seat.last_tag :], _TAGS[: seat.last_tag])
        free = (tag for tag in turn if tag not in used)
        for uid in uids:
            if uid not in tags:
                tags[uid] = seat.last_tag = next(free)
        seat.tags, seat.ready = tags, seat.ready & tags.keys()
        self._save()


def _assignment(
    tag: int, pod: Pod, stage: Stage, apart: Mapping[str, books.Sets]
) -> dict[str, Any]:
    resolvers = {"resolvers": sorted(pod.resolvers)}
    given = {
        "vlan_id": tag,
        "port_id": pod.uid,
        "project_id": pod.namespace,
        "ip_addresses": list(pod.addresses),
        "mac_address": None,
        "rules": [
            books.filled(json.loads(text), apart.get(owner, {})) | resolvers
            for owner, text in stage.documents
        ],
    }
    return given | {"digest": hashlib.sha256(msgspec.json.encode(given)).hexdigest()}
