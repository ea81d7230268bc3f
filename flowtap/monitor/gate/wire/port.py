"""Find the connection of each frame that one tag's queue gives to Python."""

from typing import Final

from flowtap.model.alert import Severity, Verdict, printable
from flowtap.model.monitor import LEASES_TYPE, PROBE_SOURCE
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.wire import craft, segments
from flowtap.monitor.gate.wire.adopted import Adopted
from flowtap.monitor.gate.wire.connection import Connection
from flowtap.monitor.gate.wire.handshake import Offer
from flowtap.monitor.gate.wire.link import sendable
from flowtap.monitor.gate.wire.packet import (
    ACK,
    ARPS,
    ECHOES,
    RST,
    SYN,
    TCP,
    Packet,
)
from flowtap.monitor.gate.wire.site import Site, flow_of
from flowtap.monitor.gate.wire.table import Table

#: Frames without a connection that Zeek sees in a second. Each costs it memory.
LOOSE_FRAMES: Final = 100
# Soon after this, Zeek forgets a SYN that has no answer.
_ZEEK_SYN_SECONDS: Final = 4
_MAX_REASON: Final = 500
_NODE: Final = bytes.fromhex(PROBE_SOURCE.replace(":", ""))
_FULL: Final = (
    "more connections than the port's share of the monitor; "
    "ask its operator for a larger --max-connections"
)


class TaggedPort:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.table = Table(site)
        #: Frames dropped for lack of room.
        self.lost = 0
        self._second = self._loose = 0

    def take(self, packet: Packet, now: float) -> None:
        try:
            self._take(packet, now)
        except Exception:
            self.site.worker.report_fault(self.site.name)
            connection = self.table.connections.get(packet.key)
            if connection and not connection.denied:
                connection.refuse("a fault in the monitor", now)

    def take_copy(self, packet: Packet, now: float) -> None:
        """A frame has passed in the kernel, and Zeek is to see it."""
        try:
            connection = self.table.connections.get(packet.parse().key)
        except Unanalysable:
            return
        if connection:
            connection.show(packet, now)

    def _take(self, packet: Packet, now: float) -> None:
        site, frames = self.site, [packet.offload + packet.frame]
        try:
            self._verify(packet.parse())
            if packet.fragment:
                self._take_fragment(packet, frames, now)
                return
        except Unanalysable as error:
            if site.has_scripts and not site.has_rules:
                # The judge has no word on such a port, but scripts could not see this.
                self._report(packet, "protocol", Severity.MEDIUM, str(error), now)
            elif site.tolerates(packet, str(error), now):
                site.send(frames, site.holds_all, now)
            return
        self._take_whole(packet, frames, now)

    def _verify(self, packet: Packet) -> None:
        # Zeek ignores checksums, so scripts see the frame whatever they are.
        if self.site.has_rules:
            packet.verify()

    def _report(
        self, packet: Packet, rule: str, severity: Severity, detail: str, now: float
    ) -> None:
        flow = flow_of(packet) if packet.src else None
        ports = flow if flow and flow.has_ports and flow.dst_port else None
        self.site.alert(
            judge.Alert(
                ts=now,
                port_id=self.site.name,
                rule=rule,
                severity=severity,
                verdict=Verdict.BLOCKED,
                detail=detail,
                protocol=flow.transport if flow else None,
                src_ip=flow.src_ip if flow else None,
                src_port=ports.src_port if ports else None,
                dst_ip=flow.dst_ip if flow else None,
                dst_port=ports.dst_port if ports else None,
            )
        )

    def drop(self, connection: Connection, reason: str, now: float) -> None:
        """Zeek's script says so."""
        if not connection.vetoed:
            connection.veto()
            detail = printable(reason, _MAX_REASON)
            self._report(connection.first, "script", Severity.HIGH, detail, now)
            connection.end(now)

    def _take_fragment(self, piece: Packet, frames: list[bytes], now: float) -> None:
        site = self.site
        try:
            joined = self.table.fragments.add(piece, now)
        finally:
            self.table.charge_fragments()
        withholds = site.enforcing if site.has_rules else site.has_scripts
        if joined is None:
            # The receiver could join it with pieces that the gate never joins it with.
            if not withholds:
                site.send(frames, site.holds_all, now)
            return
        whole, pieces = joined
        self._verify(whole)
        if withholds:
            frames = sendable([each.frame for each in pieces])
        self._take_whole(whole, frames, now)

    def _take_whole(self, packet: Packet, frames: list[bytes], now: float) -> None:
        site = self.site
        if packet.ethertype == LEASES_TYPE and packet.frame[6:12] == _NODE:
            site.worker.judge.announce(site.name, packet.frame[packet.network :], now)
            return
        if not packet.src:
            reason = f"a frame of type {packet.ethertype:#06x}, which is not IP"
            if packet.ethertype in ARPS or site.tolerates(packet, reason, now):
                self._pass_loose(packet, frames, now)
            return
        if packet.oddity and not site.tolerates(packet, packet.oddity, now):
            return
        connection = self.table.connections.get(packet.key)
        if connection and connection.judged.is_stale:
            self.review(connection, now)
            connection = self.table.connections.get(packet.key)
        if packet.protocol != TCP:
            if connection is None or packet.protocol in ECHOES:
                connection = self._find_datagram(connection, packet, frames, now)
        elif packet.flags & (SYN | ACK) == SYN:
            connection = self._find_syn(connection, packet, frames, now)
        elif connection is None:
            connection = self._find_unknown(packet, frames, now)
        elif packet.flags & SYN:
            connection = self._find_answer(connection, packet, now)
        if connection:
            connection.take(packet, frames, now)

    def _find_syn(
        self, old: Connection | None, packet: Packet, frames: list[bytes], now: float
    ) -> Connection | None:
        if old is None or not old.is_read or old.closed or old.denied:
            return self._open(old, packet, frames, now)
        if (packet.seq, packet.inbound) == (old.first.seq, old.first.inbound):
            return old
        if not old.is_answered:
            return self._open(old, packet, frames, now)
        if packet.inbound != old.first.inbound:
            return old
        # If the server still has the old connection, it will not accept this.
        offer = Offer(packet)
        old.successor = offer.syn
        self.site.send(sendable([offer.frame]), True, now)
        return None

    def _find_answer(
        self, old: Connection, packet: Packet, now: float
    ) -> Connection | None:
        """The connection of a SYN-ACK."""
        syn = old.successor
        if syn and (syn.next_seq, syn.inbound) == (packet.ack, not packet.inbound):
            connection = self._open(old, syn, [], now)
            if connection:
                connection.resume(syn, now)
            return connection
        if not old.is_answered and now - old.began > _ZEEK_SYN_SECONDS:
            old.resume(old.first, now)
        return old

    def _find_unknown(
        self, packet: Packet, frames: list[bytes], now: float
    ) -> Connection | None:
        """A TCP segment of no connection that the gate knows."""
        site, has_data = self.site, packet.end > packet.start
        # The other end's gate may have sent it. From the VM it would be a message.
        if packet.flags & RST and (
            not site.enforcing or (packet.inbound and not has_data)
        ):
            self._pass_loose(packet, frames, now)
            return None
        if site.has_rules and self.table.may_have_started(packet.key):
            reason = "data on a connection that ended, was denied or was idle too long"
            if not (
                site.tolerates(packet, reason, now) if has_data else not site.enforcing
            ):
                site.worker.outlet.send_made(craft.abort(packet))
                return None
        return self._open(None, packet, frames, now)

    def _find_datagram(
        self, known: Connection | None, packet: Packet, frames: list[bytes], now: float
    ) -> Connection | None:
        site, flow = self.site, flow_of(packet)
        if judge.is_housekeeping(flow):
            self._pass_loose(packet, frames, now)
            return None
        if judge.is_icmp_error(packet.protocol, flow.src_port) and (
            quoted := packet.quoted()
        ):
            about = self.table.connections.get(quoted[0])
            if about and not about.denied:
                about.hear_icmp(packet, quoted[1])
                self._pass_loose(packet, frames, now)
                return None
            # A switch that judges the unread connections also copies their errors here.
            if not about and site.enforcing and segments.mtu_in(packet):
                return None
        if (
            known
            and packet.inbound != known.first.inbound
            and flow.src_port != ECHOES[packet.protocol][0]
        ):
            # Being pinged gives the right to answer, and no other.
            judged, verdict = site.worker.judge.connect(site.name, flow, now)
            judged.close(now)
            if not site.log(verdict):
                return None
        return known or self._open(None, packet, frames, now)

    def _open(
        self, old: Connection | None, packet: Packet, frames: list[bytes], now: float
    ) -> Connection | None:
        site, table = self.site, self.table
        is_tcp = packet.protocol == TCP
        is_syn = is_tcp and packet.flags & (SYN | ACK) == SYN
        judged, verdict = site.worker.judge.connect(
            site.name, flow_of(packet), now, seen_start=is_syn or not is_tcp
        )
        if not site.log(verdict):
            answers = craft.abort(packet)
            site.worker.outlet.send_made(answers)
            if old is None and self._may_show(now):
                site.show([packet.frame, *answers], now)
            return None
        if old:
            table.remove(old, now)
        is_read = is_syn and judged.speaks is not None
        if is_syn:
            table.note_start(packet.key)
        if not table.make_room(is_read, now):
            judged.close(now)
            self._overflow(packet, frames, now)
            return None
        if is_read:
            connection: Connection = Adopted(site, packet, judged, now)
        else:
            connection = Connection(site, packet, judged, now)
        if old:
            connection.succeed(old)
        table.add(connection)
        return connection

    def _overflow(self, packet: Packet, frames: list[bytes], now: float) -> None:
        site = self.site
        if (
            site.tolerates(packet, _FULL, now)
            if site.has_rules
            else not site.has_scripts
        ):
            site.send(frames, site.holds_all, now)
        else:
            self.lost += 1

    def _may_show(self, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._loose = int(now), 0
        self._loose += 1
        return self._loose <= LOOSE_FRAMES

    def _pass_loose(self, packet: Packet, frames: list[bytes], now: float) -> None:
        if self._may_show(now):
            self.site.show([packet.frame], now)
        self.site.send(frames, self.site.holds_all, now)

    def review(self, connection: Connection, now: float) -> None:
        """Apply new rules to a connection, if it has not met them yet."""
        if connection.judged.is_stale:
            connection.review(now)
            if connection.denied and not connection.is_tcp:
                # Later rules may allow it again, and it has no new start.
                self.table.remove(connection, now)
