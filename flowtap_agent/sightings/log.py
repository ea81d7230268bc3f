"""Turn the switch's samples into sightings, and count each in the switch.

Frames are sampled through a meter. For each kind of frame that is heard of, a flow is
added which counts the others instead. A busy link then no longer uses up the samples,
so a rare one is seen too. What has neither a flow nor a sample is still counted.
"""

import collections
import contextlib
import itertools
import queue
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from oslo_log import log as logging

from flowtap.model.matching.match import Match
from flowtap.sync import Offence, Sighting
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.compiler import Judging
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.layout import flow
from flowtap_agent.schedule import Chore
from flowtap_agent.sightings import samples
from flowtap_agent.switch.answers import Heard
from flowtap_agent.switch.connection import Connector, Switch, SwitchError
from flowtap_agent.switch.headers import Sample

LOG = logging.getLogger(__name__)

#: The offences that a contract tells apart, until one has rested for `IDLE_SECONDS`.
ALERTS = 128
IDLE_SECONDS = 600
_CONTRACT_FLOWS, _NODE_FLOWS = 4096, 32768
# A repeat of a link that breaks no rule can wait.
_LINK_SECONDS = 30
_QUEUED_SAMPLES = 2000
_UNSENT, _IN_A_CALL = 20_000, 1000
_COOKIES = range(p.COOKIE | 1 << 31, p.COOKIE + (1 << 32))


@dataclass
class _Counter:
    """A flow that counts the frames of one sighting."""

    sighting: Sighting
    cookie: int
    is_counted: bool
    packets: int = 0


@dataclass
class _Tab:
    """What is known of one contract."""

    judging: Judging
    counters: dict[Match, _Counter] = field(default_factory=dict)
    sightings: collections.Counter[Sighting] = field(
        default_factory=collections.Counter
    )
    """How many counters each has."""
    alerting: set[Sighting] = field(default_factory=set)
    answered: set[Sighting] = field(default_factory=set)
    sampled: int = 0
    """The offences that the switch has offered to its meter."""
    untold: int = 0
    """Those among them that no alert has counted. A sample may come before that."""
    overdue: int = 0
    """As many as were untold at the last reading, whose samples have had time."""


class Sightings:
    """Has a thread of its own, so that no flood holds up the flows or the probes."""

    def __init__(self, connector: Connector, interval: float) -> None:
        self._connector = connector
        self._reading, self._repeating = Chore(interval), Chore(_LINK_SECONDS)
        self._queue: queue.Queue[Heard] = queue.Queue(_QUEUED_SAMPLES)
        self._cookies = (cookie for _ in itertools.count() for cookie in _COOKIES)
        self._judging: Mapping[int, Judging] = {}
        self._rewrites = self._rewrites_seen = 0
        self._tabs: dict[int, _Tab] = {}
        # The last agent's flows may be there.
        self._has_flows = True
        self._repeats: collections.Counter[Sighting] = collections.Counter()
        self._lock = threading.Lock()
        self._unsent: collections.Counter[Sighting] = collections.Counter()
        self._names: dict[str, set[str]] = {}
        self._forgetting = Chore(IDLE_SECONDS)

    def follow(self, judging: Mapping[int, Judging], *, anew: bool) -> None:
        """``anew`` if all flows were written, and so count from nothing."""
        self._judging = judging
        self._rewrites += anew

    def hear(self, heard: Heard) -> None:
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(heard)

    def refused(self, lookup: Sighting) -> None:
        """Only one thread may call this."""
        if self._forgetting.take_turn():
            self._names.clear()
        names = self._names.setdefault(lookup.contract_id, set())
        if len(names) < ALERTS:
            names.add(lookup.name)
        self._post(lookup if lookup.name in names else replace(lookup, name=""), 1)

    def unsent(self) -> Iterator[list[Sighting]]:
        """A part counts as sent when the next is asked for."""
        with self._lock:
            waiting = iter(list(self._unsent.items()))
        while part := dict(itertools.islice(waiting, _IN_A_CALL)):
            yield [replace(sighting, count=count) for sighting, count in part.items()]
            with self._lock:
                self._unsent.subtract(part)
                for sighting in part:
                    if not self._unsent[sighting]:
                        del self._unsent[sighting]

    def run(self) -> None:
        while True:
            try:
                self.step(max(self._reading.seconds_left, 0))
            except SwitchError as error:
                LOG.debug("FlowTap cannot count what it has sighted: %s", error)
            except Exception:
                LOG.exception("FlowTap has lost a sighting")

    def step(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._take(Sample(self._queue.get(timeout=seconds)))
        self._reading.run_sparingly(self._read)

    def _tab(self, number: int) -> _Tab | None:
        if judging := self._judging.get(number):
            tab = self._tabs.setdefault(number, _Tab(judging))
            tab.judging = judging
            return tab
        return None

    def _take(self, sample: Sample) -> None:
        switch, tab = self._connector.latest, self._tab(sample[p.CONTRACT])
        if not (switch and tab):
            return
        try:
            found = samples.read(sample, tab.judging.contract_id, tab.sightings)
        except KeyError:  # It is too malformed to tell anything of.
            return
        sighting, audits = found.sighting, tab.judging.profile.audits
        is_blocked = bool(sighting.offence) and not audits
        is_counted = is_blocked or bool(sample[r.OPENS])
        if sighting.offence and len(tab.alerting) < ALERTS:
            tab.alerting.add(sighting)
        counting = flow(p.Table.NOTICE, priorities.Notice.SIGHTED, found.terms, [])
        if counting.match not in tab.counters:
            most = min(_CONTRACT_FLOWS, max(_NODE_FLOWS // len(self._tabs), ALERTS))
            is_spare = is_blocked and sighting not in tab.alerting
            if is_spare or len(tab.counters) >= most:
                if sighting not in tab.sightings:
                    tab.alerting.discard(sighting)
                return
            cookie, self._has_flows = next(self._cookies), True
            switch.add_passing(counting, cookie, IDLE_SECONDS)
            tab.counters[counting.match] = _Counter(sighting, cookie, is_counted)
            tab.sightings[sighting] += 1
        if not sighting.offence or (found.is_reply and audits):
            tab.answered.add(sighting)
        if sighting.offence and is_counted:
            tab.untold -= 1
        self._note(tab, sighting, is_counted, is_urgent=True)

    def _note(self, tab: _Tab, sighting: Sighting, count: int, is_urgent: bool) -> None:
        has_alert = sighting in tab.alerting
        if sighting.offence and not has_alert:
            tab.untold += count
        told = replace(
            sighting, has_alert=has_alert, is_answered=sighting in tab.answered
        )
        if is_urgent or has_alert:
            if not self._post(told, count) and has_alert:
                tab.untold += count
        else:
            self._repeats[told] += count

    def _post(self, sighting: Sighting, count: int) -> bool:
        with self._lock:
            if has_room := sighting in self._unsent or len(self._unsent) < _UNSENT:
                self._unsent[sighting] += count
            return has_room

    def _read(self) -> None:
        switch = self._connector.latest
        if not (switch and self._rewrites and (self._has_flows or self._judging)):
            return
        if self._rewrites != self._rewrites_seen:
            self._rewrites_seen = self._rewrites
            for tab in self._tabs.values():
                tab.sampled = tab.untold = tab.overdue = 0
        self._tabs = {n: tab for n, tab in self._tabs.items() if n in self._judging}
        packets = self._dump(switch)
        for tab in self._tabs.values():
            for match, counter in list(tab.counters.items()):
                self._count(tab, match, packets.pop(counter.cookie, None))
            rest = Sighting(tab.judging.contract_id, Offence.CONNECTION)
            if (count := min(tab.untold, tab.overdue)) > 0 and self._post(rest, count):
                tab.untold -= count
            tab.overdue = tab.untold
        for cookie in packets:
            switch.delete_passing(cookie)
        self._has_flows = any(tab.counters for tab in self._tabs.values())
        if self._repeating.take_turn():
            while self._repeats:
                self._post(*self._repeats.popitem())

    def _dump(self, switch: Switch) -> dict[int, int]:
        """Take in what each contract has sampled. Returns the others' counts."""
        packets = {}
        for stats in switch.dump_all(p.Table.NOTICE):
            if stats.cookie in _COOKIES:
                packets[stats.cookie] = stats.packet_count
            elif tab := self._tab(stats.match.get(p.CONTRACT.field, 0)):
                now = stats.packet_count
                tab.untold += now - tab.sampled if now >= tab.sampled else now
                tab.sampled = now
        return packets

    def _count(self, tab: _Tab, match: Match, packets: int | None) -> None:
        counter = tab.counters[match]
        sighting = counter.sighting
        if packets is None:
            del tab.counters[match]
            tab.sightings[sighting] -= 1
            if not tab.sightings[sighting]:
                del tab.sightings[sighting]
                tab.alerting.discard(sighting)
                tab.answered.discard(sighting)
        elif more := packets - counter.packets:
            counter.packets = packets
            self._note(tab, sighting, more * counter.is_counted, is_urgent=False)
