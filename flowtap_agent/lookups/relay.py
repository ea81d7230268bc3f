"""Pass on each DNS frame that the switch holds back, once its answer is in force."""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from oslo_log import log as logging

from flowtap import sync
from flowtap.model.rules import leases
from flowtap.model.rules.connections import DNS
from flowtap.model.rules.lookups import Outcome
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.features.lookups import GO_ON, Asker
from flowtap_agent.compile.flows import Action, Resubmit
from flowtap_agent.lookups import frames
from flowtap_agent.lookups.tenancy import Sections, Tenancy
from flowtap_agent.schedule import Chore
from flowtap_agent.switch.answers import Heard
from flowtap_agent.switch.connection import Connector, Switch, SwitchError
from flowtap_agent.switch.headers import Sample

LOG = logging.getLogger(__name__)

_QUEUED = 2000
# A member that has restarted, or has lost a frame, catches up within this time.
_ANNOUNCING_SECONDS = 2
_SENDING_SECONDS = 2
_SURVEY_SECONDS = 60
_ADDRESSES = ("ipv4_src", "ipv4_dst", "ipv6_src", "ipv6_dst")

# A port's id, and whether the contracts are the operator's.
_Key = tuple[str, bool]


def _key(asker: Asker) -> _Key:
    return asker.port_id, asker.contract.terms.provider


class Relay:
    """Has a thread of its own. The enforcer's and the link's call it too."""

    def __init__(
        self, connector: Connector, tell: Callable[[sync.Sighting], None]
    ) -> None:
        self.on_news: Callable[[], None] = lambda: None
        self._connector, self._tell = connector, tell
        self._queue: queue.Queue[Heard] = queue.Queue(_QUEUED)
        self._announcing = Chore(_ANNOUNCING_SECONDS)
        self._sending, self._survey = Chore(_SENDING_SECONDS), Chore(_SURVEY_SECONDS)
        self._packets: dict[object, int] = {}
        self._lock = threading.Lock()
        self._askers: Mapping[int, Asker] = {}
        self._tenancies: dict[_Key, Tenancy] = {}
        # How often a port was told a new address, and how many of these are in force.
        self._news = self._in_force = 0
        self._held: collections.deque[tuple[int, Sample]] = collections.deque(
            maxlen=_QUEUED
        )

    def hear(self, heard: Heard) -> None:
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(heard)

    def run(self) -> None:
        while True:
            try:
                self.step()
            except SwitchError as error:
                LOG.debug("FlowTap cannot pass on a lookup: %s", error)
            except Exception:
                LOG.exception("FlowTap has lost a lookup")

    def step(self) -> None:
        with contextlib.suppress(queue.Empty):
            heard = self._queue.get(timeout=max(self._announcing.seconds_left, 0))
            self._take(Sample(heard), time.time())
        if self._announcing.take_turn():
            with self._lock:
                askers = self._askers.values()
                everything = [
                    (a, list(self._tenancies[_key(a)].leases)) for a in askers
                ]
            for asker, its_leases in everything:
                self._announce(asker, its_leases)

    def _take(self, sample: Sample, now: float) -> None:
        asks = not sample[p.INGRESS]
        lookup = frames.Lookup(sample.frame, asks)
        with self._lock:
            if not (asker := self._askers.get(sample[p.CONTRACT])):
                return
            tenancy = self._tenancies[_key(asker)]
            lookups, outcome = tenancy.lookups(asker.contract.number), Outcome()
            if not (packet := lookup.packet()):
                outcome = lookups.unreadable() if asks else outcome
            elif not lookup.is_other:
                outcome = lookups.hear(packet, now)
            is_news = tenancy.learn(outcome.leases, now)
            self._news += is_news
            # Ahead of the answer, and so of the port's connection.
            self._announce(asker, outcome.leases)
            if is_held := bool(outcome.leases) and self._in_force < self._news:
                self._held.append((self._news, sample))
        if is_news:
            self.on_news()
        if outcome.refused and (asker.profile or asker.refuses):
            self._refuse(asker, sample, lookup, outcome)
        if not (is_held or outcome.is_early or (outcome.refused and asker.refuses)):
            self._pass_on(sample)

    def _refuse(
        self, asker: Asker, sample: Sample, lookup: frames.Lookup, outcome: Outcome
    ) -> None:
        protocol = "tcp" if lookup.is_tcp else "udp"
        self._tell(
            sync.Sighting(
                *(asker.contract.id, sync.Offence.LOOKUP, protocol),
                *(*lookup.addresses, DNS),
                is_outbound=True,
                name=outcome.refused,
            )
        )
        if asker.refuses and (reply := lookup.reply(outcome.reply)):
            to_port = p.SOURCE.load(asker.ofport), p.THEN.load(p.Then.OUTPUT)
            self._send(reply, [*to_port, Resubmit(p.Table.RESUME)])
        if asker.refuses and (reset := lookup.reset()):
            self._send(reset, [*sample.state(), *GO_ON])

    def _pass_on(self, sample: Sample) -> None:
        self._send(sample.frame, [*sample.state(), *GO_ON])

    def _announce(self, asker: Asker, some: Iterable[leases.Lease]) -> None:
        for payload in (
            leases.announcements(some, time.time()) if asker.to_members else ()
        ):
            for way in asker.to_members:
                self._send(frames.announcement(payload), way)

    def _send(self, frame: bytes, actions: Iterable[Action]) -> None:
        if switch := self._connector.latest:
            switch.send_frame(frame, actions)

    # For the enforcer

    @property
    def is_due(self) -> bool:
        now = time.time()
        return any(each.due <= now for each in self._tenancies.values())

    @contextlib.contextmanager
    def writing(
        self, askers: Mapping[int, Asker], sources: Mapping[str, sync.Source]
    ) -> Iterator[Sections]:
        """Gives the flows of all leases, which the caller then puts into the switch."""
        by_key, now = collections.defaultdict(list), time.time()
        for asker in askers.values():
            by_key[_key(asker)].append(asker)
        sections: Sections = {}
        with self._lock:
            self._askers, news = askers, self._news
            old = self._tenancies
            self._tenancies = {key: old.get(key) or Tenancy() for key in by_key}
            for (port_id, provider), tenancy in self._tenancies.items():
                kept = (
                    k.leases for k in sources[port_id].leases if k.provider == provider
                )
                tenancy.follow(by_key[port_id, provider], next(kept, ()))
                sections.update(tenancy.sections(now))
        yield sections
        with self._lock:
            self._in_force = news
            while self._held and self._held[0][0] <= news:
                self._pass_on(self._held.popleft()[1])

    def survey(self, switch: Switch) -> None:
        """Keep the leases that connections are still using."""
        if self._askers:
            self._survey.run_sparingly(lambda: self._note_uses(switch))

    def _note_uses(self, switch: Switch) -> None:
        packets: collections.Counter[tuple[int, str]] = collections.Counter()
        for stats in switch.dump(p.Table.NAMED):
            for address in filter(None, map(stats.match.get, _ADDRESSES)):
                packets[stats.match[p.CONTRACT.field], address] += stats.packet_count
        with self._lock:
            for (number, address), count in packets.items():
                asker = self._askers.get(number)
                if asker and count and count != self._packets.get((number, address)):
                    tenancy = self._tenancies[_key(asker)]
                    tenancy.leases.note_use(address, time.time())
                    tenancy.is_unsent = True
        self._packets = dict(packets.items())

    # For the link

    def unsent(self) -> Iterator[list[sync.PortLeases]]:
        """They count as sent when more is asked for."""
        with self._lock:
            changed = {k: each for k, each in self._tenancies.items() if each.is_unsent}
            if not (changed and self._sending.take_turn()):
                return
            found = [sync.PortLeases(*k, tuple(t.leases)) for k, t in changed.items()]
            for tenancy in changed.values():
                tenancy.is_unsent = False
        try:
            yield found
        except GeneratorExit:
            for tenancy in changed.values():
                tenancy.is_unsent = True
            raise
