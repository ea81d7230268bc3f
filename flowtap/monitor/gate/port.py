"""Decide the fate of each frame of one tag. No I/O."""

import socket
from collections.abc import Callable, Sequence

from flowtap.model.alert import Severity, Verdict
from flowtap.model.rules import Direction
from flowtap.monitor.gate import bypass, craft, judge
from flowtap.monitor.gate.batch import Batch, Held, sendable
from flowtap.monitor.gate.connection import DENIED, Connection, Denied
from flowtap.monitor.gate.errors import Premature, Stray, Unanalysable
from flowtap.monitor.gate.packet import (
    ACK,
    ARP,
    ECHOES,
    ICMP,
    ICMPV6,
    RST,
    SYN,
    TCP,
    Packet,
)
from flowtap.monitor.gate.table import Table

#: Frames without a connection that Zeek sees in a second. Each costs it memory.
LOOSE_FRAMES = 100
_SMALLEST_SEGMENT = 536
# Soon after this, Zeek forgets a SYN that has no answer.
_ZEEK_SYN_SECONDS = 4


def flow_of(packet: Packet) -> judge.Flow:
    family = socket.AF_INET if len(packet.src) == 4 else socket.AF_INET6
    src_port, dst_port = packet.src_port, packet.dst_port
    if packet.protocol in (ICMP, ICMPV6) and 0 < packet.start <= packet.end:
        src_port, dst_port = packet.frame[packet.transport : packet.transport + 2]
    return judge.Flow(
        Direction.IN if packet.inbound else Direction.OUT,
        packet.protocol,
        socket.inet_ntop(family, packet.src),
        src_port,
        socket.inet_ntop(family, packet.dst),
        dst_port,
    )


class Port:
    def __init__(
        self,
        name: str,
        table: Table,
        the_judge: judge.Judge,
        alert: Callable[[judge.Alert], None],
    ) -> None:
        self.name = name
        self.table = table
        self._judge = the_judge
        self.alert = alert
        self.has_rules = False
        self.enforcing = False
        #: Whether frames wait for Zeek even if no request rule governs them.
        self.holds = True
        #: Whether all that one governs wait, and not only HTTP requests.
        self.holds_judged = True
        #: Frames dropped for lack of room.
        self.lost = 0
        self._second = self._loose = 0

    def log(self, verdict: judge.Verdict) -> bool:
        for alert in verdict.alerts:
            self.alert(alert)
        return verdict.allowed

    def take(self, packet: Packet, batch: Batch) -> None:
        frames = [packet.offload + packet.frame]
        try:
            self._verify(packet.parse())
            if packet.fragment:
                self._take_fragment(packet, frames, batch)
                return
        except Unanalysable as error:
            if not self.has_rules:
                self._report_unshown(packet, str(error), batch)
            elif self._tolerates(packet, str(error), batch):
                batch.send(frames, self.holds)
            return
        self._take_whole(packet, frames, batch)

    def _verify(self, packet: Packet) -> None:
        # Zeek ignores checksums, so scripts see the frame whatever they are.
        if self.has_rules:
            packet.verify()

    def _report_unshown(self, packet: Packet, reason: str, batch: Batch) -> None:
        """The judge has no word on a port without rules, but scripts have."""
        flow = flow_of(packet) if packet.src else None
        self.alert(
            judge.Alert(
                ts=batch.now,
                port_id=self.name,
                rule="protocol",
                severity=Severity.MEDIUM,
                verdict=Verdict.BLOCKED,
                detail=reason,
                protocol=flow.transport if flow else None,
                src_ip=flow.src_ip if flow else None,
                dst_ip=flow.dst_ip if flow else None,
            )
        )

    def _tolerates(self, packet: Packet, reason: str, batch: Batch) -> bool:
        flow = flow_of(packet) if packet.src else None
        return self.log(self._judge.refuse(self.name, reason, batch.now, flow))

    def _take_fragment(self, piece: Packet, frames: list[bytes], batch: Batch) -> None:
        try:
            joined = self.table.fragments.add(piece, batch.now)
        finally:
            self.table.charge_fragments()
        audits = self.has_rules and not self.enforcing
        if joined is None:
            # The receiver could join it with pieces that the gate never joins it with.
            if audits:
                batch.send(frames, self.holds)
            return
        whole, pieces = joined
        self._verify(whole)
        if not audits:
            connection = self.table.connections.get(whole.key)
            if connection and connection.tcp:
                # The receiver could join fragments with ones that it was sent earlier.
                longest = max(p.end - p.transport for p in pieces) - 60
                size = max(longest, _SMALLEST_SEGMENT)
                cut = craft.segments(whole, whole.seq, whole.flags, whole.payload, size)
                frames = sendable(list(cut))
            else:
                frames = sendable([p.frame for p in pieces])
        self._take_whole(whole, frames, batch)

    def _take_whole(self, packet: Packet, frames: list[bytes], batch: Batch) -> None:
        if not packet.src:
            reason = f"a frame of type {packet.ethertype:#06x}, which is not IP"
            if packet.ethertype == ARP or self._tolerates(packet, reason, batch):
                self._pass_loose(packet, frames, batch)
            return
        if packet.oddity and not self._tolerates(packet, packet.oddity, batch):
            return
        connection = self.table.connections.get(packet.key)
        if connection and connection.judged.is_stale:
            self.review(connection, batch)
            connection = self.table.connections.get(packet.key)
        if packet.protocol == TCP:
            if packet.flags & SYN:
                self._take_syn(connection, packet, frames, batch)
                return
            if connection is None:
                connection = self._adopt(packet, frames, batch)
        elif connection is None or packet.protocol in (ICMP, ICMPV6):
            connection = self._find_datagram(connection, packet, frames, batch)
        if connection:
            self._carry(connection, packet, frames, batch)

    def _take_syn(
        self, old: Connection | None, packet: Packet, frames: list[bytes], batch: Batch
    ) -> None:
        connection = old
        if packet.flags & ACK:
            connection = self._answered(old, packet, frames, batch)
        elif old is None or old.tcp is None or old.closed:
            connection = self._open(old, packet, frames, batch)
        elif (packet.seq, packet.inbound) != (old.first.seq, old.first.inbound):
            if not old.tcp.answered:
                connection = self._open(old, packet, frames, batch)
            elif packet.inbound == old.first.inbound and packet.end == packet.start:
                # If the server still has the old connection, it will not accept this.
                old.successor = packet
                batch.send(frames, True)
                return
        if connection:
            self._carry(connection, packet, frames, batch)

    def _answered(
        self, old: Connection | None, packet: Packet, frames: list[bytes], batch: Batch
    ) -> Connection | None:
        """The connection of a SYN-ACK."""
        if old is None:
            return self._adopt(packet, frames, batch)
        syn = old.successor
        accepted = (packet.ack - 1) % craft.WRAP, not packet.inbound
        if syn and (syn.seq, syn.inbound) == accepted:
            batch.shown.append(syn.frame)
            if connection := self._open(old, syn, [], batch):
                connection.passes(syn, batch.now)
            return connection
        if (
            old.tcp
            and not old.tcp.answered
            and batch.now - old.began > _ZEEK_SYN_SECONDS
        ):
            batch.shown.append(old.first.frame)
        return old

    def _adopt(
        self, packet: Packet, frames: list[bytes], batch: Batch
    ) -> Connection | None:
        """A TCP segment of no connection that the gate knows."""
        has_data = packet.end > packet.start
        if packet.flags & RST:
            # The other end's gate may have sent it. From the VM it would be a message.
            if not self.enforcing or (packet.inbound and not has_data):
                self._pass_loose(packet, frames, batch)
                return None
        elif packet.flags & SYN:
            if self._tolerates(packet, "an answer to no SYN", batch):
                return self._open(None, packet, frames, batch)
            batch.passed += sendable(craft.rejection(packet))
            return None
        if self.has_rules and self.table.may_have_started(packet.key):
            reason = "data on a connection that ended, was denied or was idle too long"
            if (
                self._tolerates(packet, reason, batch)
                if has_data
                else not self.enforcing
            ):
                return self._open(None, packet, frames, batch)
            batch.passed += sendable(craft.abort(packet))
            return None
        return self._open(None, packet, frames, batch)

    def _find_datagram(
        self,
        known: Connection | None,
        packet: Packet,
        frames: list[bytes],
        batch: Batch,
    ) -> Connection | None:
        flow = flow_of(packet)
        if judge.is_housekeeping(flow):
            self._pass_loose(packet, frames, batch)
            return None
        if judge.is_icmp_error(packet.protocol, flow.src_port):
            quoted = packet.quoted()
            about = self.table.connections.get(quoted) if quoted else None
            if about and not about.denied:
                self._pass_loose(packet, frames, batch)
                return None
        is_reply = flow.src_port == ECHOES.get(packet.protocol, (None,))[0]
        if known and packet.inbound != known.first.inbound and not is_reply:
            # Being pinged gives the right to answer, and no other.
            judged, verdict = self._judge.connect(self.name, flow, batch.now)
            judged.close(batch.now)
            if not self.log(verdict):
                return None
        return known or self._open(None, packet, frames, batch)

    def _open(
        self, old: Connection | None, packet: Packet, frames: list[bytes], batch: Batch
    ) -> Connection | None:
        table, now = self.table, batch.now
        if old is None and table.full:
            self._overflow(packet, frames, batch)
            return None
        is_tcp = packet.protocol == TCP
        is_syn = is_tcp and packet.flags & (SYN | ACK) == SYN
        judged, verdict = self._judge.connect(
            self.name, flow_of(packet), now, seen_start=is_syn or not is_tcp
        )
        if not self.log(verdict):
            answers = craft.abort(packet)
            batch.passed += sendable(answers)
            if old is None and self._may_show(now):
                batch.shown += [packet.frame, *answers]
            return None
        connection = Connection(packet, judged, self.log, now)
        if old:
            table.remove(old, now)
            connection.succeed(old)
        table.add(connection)
        if is_syn:
            table.note_start(connection.key)
            if judged.speaks:
                connection.follow(packet)
        return connection

    def _overflow(self, packet: Packet, frames: list[bytes], batch: Batch) -> None:
        if not self.has_rules or not self._tolerates(
            packet, "more connections than the port's share of the monitor", batch
        ):
            self.lost += 1
        else:
            batch.send(frames, self.holds)

    def _may_show(self, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._loose = int(now), 0
        self._loose += 1
        return self._loose <= LOOSE_FRAMES

    def _pass_loose(self, packet: Packet, frames: list[bytes], batch: Batch) -> None:
        if self._may_show(batch.now):
            batch.shown.append(packet.frame)
        batch.send(frames, self.holds)

    def _carry(
        self, connection: Connection, packet: Packet, frames: list[bytes], batch: Batch
    ) -> None:
        now = batch.now
        if connection.denied:
            connection.deadline = now + DENIED
            batch.send(sendable(craft.abort(packet)), True)
            return
        shown, waits = [packet.frame], self.holds
        lines: Sequence[bytes] = ()
        if analysed := connection.tcp is not None:
            waits = waits or self.holds_judged or connection.needs_witness(packet)
            try:
                step = connection.analyse(packet)
                if step.shown is not None:
                    shown = step.shown
                if step.data or step.ended:
                    lines = connection.submit(packet, step, now)
                if step.onward is not None and self.enforcing:
                    frames = sendable(step.onward)
            except Premature:
                return
            except Stray as error:
                if self._tolerates(packet, str(error), batch):
                    batch.send(frames, True)
                return
            except Denied:
                batch.shown += shown
                self.end(connection, batch, packet)
                return
            except Unanalysable as error:
                if not self.refuse(connection, str(error), batch, packet):
                    return
            was_reset = connection.tcp and connection.tcp.was_reset
            if was_reset and self.enforcing and not packet.flags & RST:
                frames = sendable(craft.abort(packet))
            self.table.charge(connection.measure())
        followed = connection.tcp is not None
        connection.passes(packet, now)
        if connection.closed and followed:
            connection.judged.close(now)
        if waits or analysed:
            batch.shown += shown
        else:
            bypass.show_unless_opaque(connection, packet, batch)
        if waits:
            batch.held.append(Held(frames, connection, packet, lines))
        else:
            batch.passed += frames
        if connection.size and self.table.overdrawn:
            reason = "more buffered bytes than the port's share of the monitor"
            self.refuse(self.table.largest(), reason, batch)

    def review(self, connection: Connection, batch: Batch) -> None:
        """Apply new rules to a connection that has not met them yet."""
        if not connection.judged.is_stale:
            return
        if not self.log(connection.judged.refresh(batch.now)):
            self.end(connection, batch)
            if not connection.is_tcp:
                # Later rules may allow it again, and it has no new start.
                self.table.remove(connection, batch.now)
        elif connection.tcp and connection.judged.speaks is None:
            connection.unfollow()
            self.table.charge(connection.measure())

    def refuse(
        self,
        connection: Connection,
        reason: str,
        batch: Batch,
        packet: Packet | None = None,
    ) -> bool:
        """Stop analysing a connection. Return whether it goes on nonetheless."""
        if not self.log(connection.judged.refuse(reason, batch.now)):
            self.end(connection, batch, packet)
            return False
        connection.unfollow()
        self.table.charge(connection.measure())
        return True

    def end(
        self, connection: Connection, batch: Batch, packet: Packet | None = None
    ) -> None:
        """Reset both ends, behind what was allowed, and let nothing more pass."""
        resets = [*(craft.abort(packet) if packet else ()), *connection.resets()]
        resets = list(dict.fromkeys(resets))
        batch.shown += resets
        batch.send(sendable(resets), True)
        connection.denied, connection.deadline = True, batch.now + DENIED
        connection.judged.close(batch.now)
        connection.unfollow()
        self.table.charge(connection.measure())

    def release(self, held: Held, batch: Batch) -> list[bytes]:
        """Zeek has seen these frames. Return what to send."""
        connection = held.connection
        assert connection and held.packet
        reason = "an HTTP request that Zeek did not read as the gate did"
        if not (
            connection.vetoed
            or connection.was_witnessed(held.lines)
            or self.refuse(connection, reason, batch)
        ):
            connection.veto()
        if connection.vetoed:
            return sendable(craft.abort(held.packet))
        return held.frames
