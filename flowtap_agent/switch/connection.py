"""Talk OpenFlow to the bridge that has FlowTap's flows, through os-ken."""

import concurrent.futures
import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace
from os_ken import exception as os_ken_exception
from os_ken.app.ofctl import api as ofctl
from os_ken.app.ofctl.exception import OFError
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap.model.matching.match import Match
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Action, Learn, SwitchFlow
from flowtap_agent.compile.priorities import Resume
from flowtap_agent.switch import flow_stats, wire

# Under ML2/OVS the connection is shared, so Neutron's requests get a turn between ours.
# Each of those passes through several threads, which is slow while another is busy.
_STREAM_LENGTH = 5000
_PORT_TRIES = 4
_ANCHOR_COOKIE = p.COOKIE | 1
_BUNDLE_IDS = itertools.count(0xF107_0000)
_SILENT = ofp.OFPPC_NO_RECV | ofp.OFPPC_NO_FWD


def _anchors(flows: Iterable[SwitchFlow]) -> list[SwitchFlow]:
    """Flows that exist only within a bundle, to keep what the others have learned.

    The switch deletes learned flows at the very step that removes the last flow that
    could learn them, even if the same bundle goes on to add it again.
    """
    learns = {
        (action.table, action.cookie): replace(action, same=(), fixed=(), swapped=())
        for each in flows
        for action in each.actions
        if isinstance(action, Learn)
    }
    return [
        SwitchFlow(
            p.Table.RESUME, Resume.ANCHOR, (p.CONTRACT.equals(number),), (learn,)
        )
        for number, learn in enumerate(learns.values())
    ]


class SwitchError(Exception):
    """The switch is not connected, or did not finish a request."""


class Refused(SwitchError):
    """The switch answered with an error, and changed nothing."""


class Switch:
    """One connection. A switch that restarts gets another."""

    def __init__(self, app: Any, datapath: Any, encoder: wire.Encoder) -> None:
        self._app = app
        self.datapath = datapath
        self._encoder = encoder

    def _request(self, message: Any, reply: Any = None) -> list[Any]:
        try:
            return list(ofctl.send_msg(self._app, message, reply, reply_multi=True))
        except OFError as error:
            raise Refused(str(error)[:2000]) from error
        except os_ken_exception.OSKenException as error:
            raise SwitchError(str(error)[:2000]) from error

    def _bodies(self, message: Any, reply: Any) -> Iterator[Any]:
        for part in self._request(message, reply):
            yield from part.body

    def commit(
        self,
        delete: Iterable[SwitchFlow] | None,
        add: Collection[SwitchFlow],
        meters: Mapping[SwitchFlow, int],
        reset_counts: bool = True,
    ) -> None:
        """Make all the changes at one instant, or none. None deletes all our flows."""
        encoder = self._encoder
        additions = (
            encoder.add(new, new.max_kbps and meters[new], reset_counts) for new in add
        )
        messages: Iterator[bytes]
        if delete is None:
            anchors = _anchors(add)
            messages = itertools.chain(
                (encoder.add(a, None, False, _ANCHOR_COOKIE) for a in anchors),
                [encoder.delete()],
                additions,
                [encoder.delete(cookie=_ANCHOR_COOKIE)],
            )
        else:
            deletions = (encoder.delete(old) for old in delete)
            messages = itertools.chain(deletions, additions)
        self._bundle(messages, ofp.ONF_BCT_COMMIT_REQUEST)

    def rehearse(self, flows: Collection[SwitchFlow]) -> None:
        """Raise `Refused` if the switch would not take these flows."""
        if any(each.max_kbps for each in flows) and not self.max_meter():
            raise Refused("the switch has no meters, which max_kbps needs")
        messages = (self._encoder.add(f, None, False) for f in flows)
        self._bundle(messages, ofp.ONF_BCT_DISCARD_REQUEST)

    def _bundle(self, messages: Iterator[bytes], ending: int) -> None:
        bundle = next(_BUNDLE_IDS)

        def batch() -> list[bytes]:
            return list(itertools.islice(messages, _STREAM_LENGTH))

        try:
            first = wire.Stream(self.datapath, bundle, batch(), opens=True)
            self._request(first, ofpp.ONFBundleCtrlMsg)
            # We encode a batch while the switch reads the one before.
            with concurrent.futures.ThreadPoolExecutor(1) as sender:
                more = batch()
                while more:
                    stream = wire.Stream(self.datapath, bundle, more)
                    sent, more = sender.submit(self._request, stream), batch()
                    sent.result()
        except Refused:
            self._control(bundle, ofp.ONF_BCT_DISCARD_REQUEST)
            raise
        self._control(bundle, ending)

    def _control(self, bundle: int, kind: int) -> None:
        message = ofpp.ONFBundleCtrlMsg(
            self.datapath, bundle, kind, wire.BUNDLE_FLAGS, []
        )
        self._request(message, ofpp.ONFBundleCtrlMsg)

    def set_groups(self, wanted: bool) -> None:
        for message in self._encoder.groups(self.datapath, wanted):
            self._request(message)

    def add_passing(self, flow: SwitchFlow, cookie: int, idle_seconds: int) -> None:
        """Add a flow that is no part of the program, without waiting for an answer."""
        body = self._encoder.add(flow, None, True, cookie, idle_seconds)
        self.datapath.send_msg(wire.FlowMod(self.datapath, body))

    def delete_passing(self, cookie: int) -> None:
        body = self._encoder.delete(cookie=cookie)
        self.datapath.send_msg(wire.FlowMod(self.datapath, body))

    def count_flows(self) -> int:
        request = ofpp.OFPAggregateStatsRequest(
            self.datapath,
            flags=0,
            table_id=ofp.OFPTT_ALL,
            out_port=ofp.OFPP_ANY,
            out_group=ofp.OFPG_ANY,
            match=ofpp.OFPMatch(),
            **wire.EXACT_COOKIE,
        )
        (reply,) = self._request(request, ofpp.OFPAggregateStatsReply)
        return int(reply.body.flow_count)

    def dump(self, table: int, match: Match = ()) -> Iterator[Any]:
        request = self._encoder.dump(self.datapath, table, match)
        return self._bodies(request, ofpp.OFPFlowStatsReply)

    def dump_all(self, table: int, out_port: int = ofp.OFPP_ANY) -> Iterator[Any]:
        """One table, whoever wrote its flows."""
        number = self._encoder.table(table)
        request = ofpp.OFPFlowStatsRequest(self.datapath, 0, number, out_port)
        return self._bodies(request, ofpp.OFPFlowStatsReply)

    def meter_stats(self) -> dict[int, Any]:
        request = ofpp.OFPMeterStatsRequest(self.datapath, 0, ofp.OFPM_ALL)
        return {m.meter_id: m for m in self._bodies(request, ofpp.OFPMeterStatsReply)}

    def max_meter(self) -> int:
        request = ofpp.OFPMeterFeaturesStatsRequest(self.datapath, 0)
        (features,) = self._bodies(request, ofpp.OFPMeterFeaturesStatsReply)
        return int(features.max_meter)

    def add_meter(self, number: int, rate: int, burst: int, of_frames: bool) -> None:
        """In kilobits, or frames."""
        unit = ofp.OFPMF_PKTPS if of_frames else ofp.OFPMF_KBPS
        flags = unit | ofp.OFPMF_BURST | ofp.OFPMF_STATS
        bands = [ofpp.OFPMeterBandDrop(rate, burst)]
        self._request(
            ofpp.OFPMeterMod(self.datapath, ofp.OFPMC_ADD, flags, number, bands)
        )

    def delete_meter(self, number: int) -> None:
        self._request(ofpp.OFPMeterMod(self.datapath, ofp.OFPMC_DELETE, 0, number))

    def _ports(self) -> Iterator[Any]:
        request = ofpp.OFPPortDescStatsRequest(self.datapath, 0)
        return self._bodies(request, ofpp.OFPPortDescStatsReply)

    def silent_ports(self) -> set[int]:
        return {p.port_no for p in self._ports() if p.config & _SILENT == _SILENT}

    def set_silent(self, ofports: Collection[int], silent: bool) -> None:
        """A silent port neither sends nor receives. One that is gone is skipped."""
        config = _SILENT if silent else 0
        # A request must name the port's MAC, which libvirt changes as it makes a tap.
        for _ in range(_PORT_TRIES - 1):
            with contextlib.suppress(Refused):
                return self._configure(ofports, config)
        return self._configure(ofports, config)

    def _configure(self, ofports: Collection[int], config: int) -> None:
        for port in self._ports():
            if port.port_no in ofports:
                self._request(
                    ofpp.OFPPortMod(
                        self.datapath, port.port_no, port.hw_addr, config, _SILENT
                    )
                )

    def nudge(self) -> None:
        """Delete no flow, which still makes the switch check its cached ones."""
        self.datapath.send_msg(
            ofpp.OFPFlowMod(
                self.datapath,
                cookie=_ANCHOR_COOKIE + 1,
                cookie_mask=wire.EXACT_COOKIE["cookie_mask"],
                table_id=self._encoder.table(p.Table.RESUME),
                command=ofp.OFPFC_DELETE,
                out_port=ofp.OFPP_ANY,
                out_group=ofp.OFPG_ANY,
            )
        )

    def send_frame(self, frame: bytes, actions: Iterable[Action]) -> None:
        self.datapath.send_msg(
            ofpp.OFPPacketOut(
                self.datapath,
                ofp.OFP_NO_BUFFER,
                # The connection tracker returns only a frame that came by a real port.
                ofp.OFPP_LOCAL,
                self._encoder.actions(actions),
                frame,
            )
        )


class Connector:
    """Finds the switch's present connection, and keeps it for the other threads."""

    def __init__(
        self, app: Any, dpid: Callable[[], int | None], first_table: int
    ) -> None:
        #: It may have been closed since.
        self.latest: Switch | None = None
        self._app = app
        self._dpid = dpid
        self._encoder = wire.Encoder(first_table)
        flow_stats.install()

    def table(self, table: int) -> int:
        """Its number in the switch."""
        return self._encoder.table(table)

    def connect(self) -> Switch:
        dpid = self._dpid()
        datapath = None if dpid is None else ofctl.get_datapath(self._app, dpid)
        if datapath is None:
            raise SwitchError("Open vSwitch is not connected")
        self.latest = Switch(self._app, datapath, self._encoder)
        return self.latest

    def nudge(self) -> None:
        if switch := self.latest:
            switch.nudge()
