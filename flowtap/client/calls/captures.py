"""The client's methods for captures."""

import base64
import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from openstack import exceptions

from flowtap.client.calls.collection import Collection
from flowtap.client.calls.contracts import ContractCalls
from flowtap.client.resources import FlowTap
from flowtap.model import limits, pcapng
from flowtap.model.contract import Action, Status

_POLL_SECONDS = 0.1
_STARTING_SECONDS = 10
# For the last frames, and the count of the lost ones, to come from the node.
_LAST_SECONDS = 0.8


class Capture:
    """Iterate over it for pcapng. A piece is empty while nothing has come."""

    def __init__(
        self,
        flowtaps: Collection[FlowTap],
        contract: FlowTap,
        label: str,
        duration: float,
        count: int | None,
    ) -> None:
        self._flowtaps, self._label = flowtaps, label
        self._duration, self._count = duration, count
        self.contract = contract
        self.frames = self.dropped = 0
        #: Whether the switch has begun to copy.
        self.is_active = False
        #: Whether it has ended at the cloud's limit on its size.
        self.is_full = False

    def __iter__(self) -> Iterator[bytes]:
        """Raises ``ResourceFailure`` if the capture cannot start, or breaks off."""
        yield pcapng.header(self._label)
        end, deadline = 0, time.monotonic() + _STARTING_SECONDS
        while self.frames != self._count:
            is_last = time.monotonic() > deadline
            answer = self._read(end)
            end, self.dropped, self.is_full = (
                answer["end"],
                answer["dropped"],
                answer["full"],
            )
            if answer["status"] == Status.ACTIVE and not self.is_active:
                self.is_active, is_last = True, False
                deadline = time.monotonic() + self._duration + _LAST_SECONDS
            yield self._counted(answer["chunks"])
            is_broken = answer["status"] in (Status.DOWN, Status.ERROR)
            if is_broken or (is_last and not self.is_active):
                raise exceptions.ResourceFailure(answer["status_detail"])
            if not answer["more"]:
                if is_last or self.is_full:
                    break
                time.sleep(_POLL_SECONDS)
        yield pcapng.statistics(time.time(), self.dropped)

    def _read(self, after: int) -> Any:
        try:
            body = {"after": after}
            return self._flowtaps.call("POST", self.contract, "frames", json=body)
        except exceptions.NotFoundException:
            raise exceptions.ResourceFailure(
                "Its contract is gone: it or the port was deleted, or nothing read "
                "the frames for too long."
            ) from None

    def _counted(self, chunks: list[str]) -> bytes:
        blocks = pcapng.blocks(b"".join(map(base64.b64decode, chunks)))
        room = self._count and self._count - self.frames
        taken = list(itertools.islice(blocks, room))
        self.frames += len(taken)
        return b"".join(taken)


class CaptureCalls(ContractCalls):
    @contextlib.contextmanager
    def capture(
        self,
        port: Any,
        flow: str = "",
        duration: float = 60,
        count: int | None = None,
        **attrs: Any,
    ) -> Iterator[Capture]:
        """Capture at a port, or its id. ``attrs`` are further ones of its contract."""
        contract = self.create_flowtap(
            src_port_id=getattr(port, "id", port),
            action=Action.CAPTURE.value,
            flow=flow,
            expires_in=math.ceil(duration) + _STARTING_SECONDS + 4,
            # Next to the VM, so that it shows what the VM sends and gets.
            **{"name": "capture", "order": limits.ORDERS[0], **attrs},
        )
        label = getattr(port, "name", "") or contract.src_port_id
        try:
            yield Capture(self._flowtaps, contract, label, duration, count)
        finally:
            self.delete_flowtap(contract)
