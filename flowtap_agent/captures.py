"""Send the server the frames of this node's captures, and count those that are lost."""

import base64
import collections
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from oslo_log import log as logging

from flowtap import sync
from flowtap.model import limits, pcapng
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.features.capture import meter
from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.switch.answers import Heard
from flowtap_agent.switch.headers import Sample
from flowtap_agent.sync.transport import Transport
from flowtap_agent.sync.waking import take

LOG = logging.getLogger(__name__)

_WAITING = 8000
_WAITING_BYTES = 4 << 20
# With `limits.CAPTURE_CHUNK_BYTES`, this bounds what a node asks of the broker.
_PAUSE_SECONDS = 0.2


@dataclass
class _Capture:
    contract: sync.Contract
    blocks: collections.deque[bytes] = field(default_factory=collections.deque)
    size: int = 0
    meters: dict[SwitchFlow, int] = field(default_factory=dict)
    """Their last counts."""
    untold: int = 0
    """The frames that the switch has taken, less those sent, waiting or told of."""
    overdue: int = 0
    """As many as were untold at the last round, and have had time to arrive."""

    def add(self, block: bytes) -> None:
        if self.size + len(block) <= _WAITING_BYTES:
            self.blocks.append(block)
            self.size += len(block)
            self.untold -= 1

    def count(self, offered: Mapping[SwitchFlow, int]) -> None:
        for flow in (meter(self.contract, way) for way in p.DIRECTIONS):
            if (now := offered.get(flow)) is not None:
                before, self.meters[flow] = self.meters.get(flow, 0), now
                self.untold += now - before if now >= before else now

    def chunk(self, room: int) -> sync.Chunk:
        taken = []
        while self.blocks and room > 0:
            taken.append(self.blocks.popleft())
            room -= len(taken[-1])
        dropped = max(min(self.untold, self.overdue), 0)
        self.overdue = self.untold = self.untold - dropped
        data = b"".join(taken)
        self.size -= len(data)
        text = base64.b64encode(data).decode()
        return sync.Chunk(self.contract.id, text, len(taken), dropped)


class Captures:
    """Has a thread of its own."""

    def __init__(
        self,
        transport: Transport,
        offered: Callable[[Collection[SwitchFlow]], Mapping[SwitchFlow, int]],
    ) -> None:
        self._transport, self._offered = transport, offered
        self._woken = threading.Event()
        self._heard: collections.deque[tuple[float, Heard]] = collections.deque()
        self._contracts: Mapping[int, sync.Contract] = {}
        self._captures: dict[int, _Capture] = {}

    def follow(self, contracts: Mapping[int, sync.Contract]) -> None:
        """Before their flows are written."""
        self._contracts = contracts

    def hear(self, heard: Heard) -> None:
        if len(self._heard) < _WAITING:
            self._heard.append((time.time(), heard))
        self._woken.set()

    def run(self) -> None:
        while True:
            take(self._woken, 0 if self._captures else 3600)
            try:
                self.step()
            except Exception as error:
                LOG.warning("FlowTap has lost frames of a capture: %s", error)
            time.sleep(_PAUSE_SECONDS)

    def step(self) -> None:
        captures = self._captures = {
            number: self._captures.get(number) or _Capture(contract)
            for number, contract in self._contracts.items()
        }
        for _ in range(len(self._heard)):
            seconds, heard = self._heard.popleft()
            sample = Sample(heard)
            if capture := captures.get(sample[p.CONTRACT]):
                capture.add(
                    pcapng.packet(sample.frame, seconds, bool(sample[p.INGRESS]))
                )
        if captures:
            self._send(captures.values())
            ways = p.DIRECTIONS
            flows = [
                meter(each.contract, w) for each in captures.values() for w in ways
            ]
            offered = self._offered(flows)
            for capture in captures.values():
                capture.count(offered)

    def _send(self, captures: Collection[_Capture]) -> None:
        busy = sum(bool(each.blocks) for each in captures)
        room = limits.CAPTURE_CHUNK_BYTES // (busy or 1)
        chunks = [(each, each.chunk(room)) for each in captures]
        news = [chunk for _, chunk in chunks if chunk.frames or chunk.dropped]
        try:
            if news:
                self._transport.call("captured", {"chunks": sync.encode(news)})
        except Exception:
            for capture, chunk in chunks:
                capture.untold += chunk.frames + chunk.dropped
            raise
