"""Carry a stream's bytes from one stand-in to the other, past all who judge them."""

from typing import Final

from flowtap.monitor.gate import judge
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors.base import Ends
from flowtap.monitor.gate.inspectors.chain import Chain
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.reader import Edit, Farewell
from flowtap.monitor.gate.wire import tunnel
from flowtap.monitor.gate.wire.connection import Connection
from flowtap.monitor.gate.wire.stream import Leg, Stream

#: The answers to other requests of a denied connection have so long to arrive.
FAREWELL_SECONDS: Final = 10.0
_HIDDEN: Final = (
    "HTTP/2, which the Zeek scripts of this monitor cannot read; use HTTP/1.1, or a "
    "monitor without such scripts"
)


class Owner(Connection):
    """What a relay needs of its connection. See `adopted`."""

    def tell(self, from_client: bool, data: bytes, now: float) -> None:
        raise NotImplementedError

    def is_going(self) -> bool:
        raise NotImplementedError

    def rouse_server(self, now: float) -> bool:
        raise NotImplementedError

    def has_sent(self, leg: Leg, is_end: bool, size: int, now: float) -> None:
        raise NotImplementedError


class Relay:
    def __init__(self, owner: Owner, stream: Stream) -> None:
        self._owner, self._stream = owner, stream
        self._site, self._judged = owner.site, owner.judged
        self._tunnel_bytes = 0
        # For the client, behind the server's bytes that an inspector holds.
        self._owed = b""
        self._chain: Chain | None = None
        if self._judged.inspectors:
            self._chain = self._make_chain()
        stream.requests.watch(self.pump)
        stream.answers.watch(self.pump)

    def close(self) -> None:
        if self._chain is not None:
            self._chain.close()

    def holds(self, from_client: bool) -> bool:
        """Whether bytes of this sender wait for an inspector."""
        return self._chain is not None and self._chain.holds(from_client)

    def pump(self, leg: Leg, now: float) -> bool:
        """Judge and send what has arrived. Return whether there was anything."""
        owner = self._owner
        try:
            if self._judged.is_stale:
                owner.review(now)
            data = leg.receive() if leg.is_watched else None
            if data is not None:
                self._judge(leg, data, now)
        except (Unreadable, GateError) as problem:
            # Without its TLS there is nothing to go on with, whatever the rules say.
            if owner.refuse(str(problem), now):
                owner.end(now)
        except OSError:
            # The stand-in has given up on an end that no longer answers.
            owner.end(now)
        except Exception:
            self._fail(now)
        else:
            return data is not None
        return False

    def _fail(self, now: float) -> None:
        self._site.worker.report_fault(self._site.name)
        self._owner.refuse("a fault in the monitor", now)

    def _judge(self, leg: Leg, data: bytes, now: float) -> None:
        judged = self._judged
        if data:
            verdict = judged.stream(leg.from_client, data, now)
        else:
            verdict = judged.hang_up(leg.from_client, now)
        if verdict.keys:
            self._end_tls(leg, data, verdict, now)
            return
        if leg.waits and leg.from_client and verdict.allowed and judged.is_http2:
            self._site.log(verdict)
            verdict = judged.refuse(_HIDDEN, now)
        self._owner.tell(leg.from_client, data, now)
        if not self._site.log(verdict):
            self._deny(verdict, now)
        elif verdict.edit is None:
            self._inspect(leg, data, now)
        else:
            self._edit(leg, len(data), verdict.edit, now)

    def _edit(self, leg: Leg, size: int, edit: Edit, now: float) -> None:
        self._stream.replace(leg, size, len(edit.onward))
        self._owed += edit.back
        self._pay(now)
        if edit.onward:
            self._inspect(leg, edit.onward, now)

    def _pay(self, now: float) -> None:
        if self._owed and not self.holds(False):
            owed, self._owed = self._owed, b""
            self._owner.rouse_server(now)
            self._stream.replace(self._stream.answers, 0, len(owed))
            self._stream.answers.send(owed)

    def _inspect(self, leg: Leg, data: bytes, now: float) -> None:
        chain = self._chain
        if (
            chain is None
            or self._is_unread(leg)
            or chain.passes(leg.from_client, data, now)
        ):
            self._pass_on(leg, data, now)
        else:
            leg.unwatch()

    def _is_unread(self, leg: Leg) -> bool:
        """An audit has given up on it, or has met TLS."""
        return self._judged.speaks is None and leg.covered is None

    def _pass_on(self, leg: Leg, data: bytes, now: float) -> None:
        if leg.waits:
            self._hold(leg, data, now)
        else:
            leg.send(data)
        size = self._judged.buffered + self._tunnel_bytes
        self._owner.has_sent(leg, not data, size, now)

    def _hold(self, leg: Leg, data: bytes, now: float) -> None:
        def release(now: float) -> None:
            if not self._owner.vetoed:
                leg.send(data)

        self._site.in_turn(release, now)

    def _end_tls(
        self, leg: Leg, data: bytes, verdict: judge.Verdict, now: float
    ) -> None:
        site, cut = self._site, len(data) - verdict.encrypted
        keys = site.worker.keys.find(site.project_id, verdict.keys)
        if cut:
            self._owner.tell(leg.from_client, data[:cut], now)
            leg.send(data[:cut])
        self._stream.cover(tunnel.Tunnel(keys, not self._stream.requests.waits))
        self._tunnel_bytes = tunnel.BYTES
        # No handshake is complete yet, so this gives no plain text.
        leg.decrypt(data[cut:])
        self._owner.has_sent(leg, False, self._judged.buffered + tunnel.BYTES, now)

    # Inspectors

    def _make_chain(self) -> Chain:
        site, judged, flow = self._site, self._judged, self._judged.flow
        protocol = str(judged.speaks)
        ends = Ends(protocol, flow.src_ip, flow.src_port, flow.dst_ip, flow.dst_port)
        chain = site.worker.staff.chain(site.project_id, judged.inspectors, ends)
        chain.heed, chain.resume = self._heed, self._resume
        return chain

    def _heed(
        self, name: str, reason: str, has_failed: bool, from_client: bool, now: float
    ) -> bool:
        if not self._owner.is_going():
            return False
        verdict = self._judged.inspected(name, reason, has_failed, from_client, now)
        if not self._site.log(verdict):
            self._deny(verdict, now)
        return verdict.allowed

    def _resume(self, from_client: bool, data: bytes, now: float) -> None:
        leg = self._stream.leg(from_client)
        if not self._owner.is_going():
            return
        try:
            if not leg.is_at_end:
                leg.watch(self.pump)
            self._pass_on(leg, data, now)
            self._pay(now)
        except Exception:
            self._fail(now)
        if leg.has_more:
            self.pump(leg, now)

    # Denials

    def _deny(self, verdict: judge.Verdict, now: float) -> None:
        farewell, chain = verdict.farewell, self._chain
        if chain is not None and chain.holds(False):
            self._owner.end(now)
        elif farewell is None:
            self._owner.end(now, None, verdict.reply)
        elif chain is not None or self._stream.requests.waits:
            # Later answers would go uninspected.
            self._owner.end(now, None, farewell.feed(b""))
        else:
            self._see_off(farewell, now)

    def _see_off(self, farewell: Farewell, now: float) -> None:
        owner, answers = self._owner, self._stream.answers
        deadline = now + FAREWELL_SECONDS

        def carry(data: bytes, now: float) -> None:
            data = farewell.feed(data)
            if farewell.is_over():
                owner.end(now, None, data)
            elif data:
                owner.tell(False, data, now)
                answers.send(data)

        def pump(leg: Leg, now: float) -> bool:
            try:
                if data := leg.receive():
                    carry(data, now)
            except (OSError, Unreadable):
                leg.unwatch()
            return False

        def expire(now: float) -> bool:
            if owner.is_going() and (now > deadline or not answers.is_watched):
                owner.end(now)
            return not owner.is_going()

        self._stream.stop_reading()
        answers.watch(pump)
        self._site.worker.chores.append(expire)
        carry(b"", now)
