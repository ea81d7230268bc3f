"""Turn flows into os-ken's OpenFlow 1.3 messages."""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, assert_never

from os_ken.ofproto import nicira_ext, ofproto_parser
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap.model.match import Match
from flowtap_agent import flows
from flowtap_agent.flows import Action, Bits, Flow
from flowtap_agent.pipeline import COOKIE, FIRST_TABLE

BUNDLE_FLAGS = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
EXACT_COOKIE = {"cookie": COOKIE, "cookie_mask": 2**64 - 1}

# From Open vSwitch's ofp-actions.c and nicira-ext.h; os-ken lacks these.
_NXAST_CLONE = 42
_NXAST_LEARN2 = 45
_LEARN_DELETE_LEARNED = 2
_LEARN_WRITE_RESULT = 4
_HASH_SYMMETRIC_L3L4_UDP = 3
_HASH_SYMMETRIC_L3 = 6

# The switch checks each field's prerequisites against the fields before it.
_PREREQUISITES = {"eth_type": 0, "ip_proto": 1, "icmpv6_type": 2, "icmpv6_code": 3}
# Fields that are narrower than their bytes. An exact match on one has no mask.
_WIDTHS = {
    "ip_dscp": 6,
    "ip_ecn": 2,
    "ip_frag": 2,
    "ipv6_flabel": 20,
    "tcp_flags_nxm": 12,
}


@functools.cache
def _field(name: str) -> tuple[Any, int, int]:
    """The field's OXM number, its size in bytes and the mask of an exact match."""
    number, kind = ofp.oxm_get_field_info_by_name(name)
    return number, kind.size, (1 << _WIDTHS.get(name, kind.size * 8)) - 1


class _Match(ofpp.OFPMatch):
    """A match given in integers, which OFPMatch would have us spell as text."""

    def __init__(self, match: Match) -> None:
        self._match = match

    def stringify_attrs(self) -> Iterator[tuple[str, Match]]:
        yield "oxm_fields", self._match

    def serialize(self, buf: bytearray, offset: int) -> int:
        body = bytearray()
        for name, value, mask in sorted(
            self._match, key=lambda term: _PREREQUISITES.get(term[0], 9)
        ):
            number, size, exact = _field(name)
            mask_bytes = None if mask == exact else mask.to_bytes(size)
            ofp.oxm_serialize(number, value.to_bytes(size), mask_bytes, body, len(body))
        data = struct.pack("!HH", ofp.OFPMT_OXM, 4 + len(body)) + body
        data += bytes(-len(data) % 8)
        buf[len(buf) :] = bytes(max(0, offset - len(buf)))
        buf[offset:] = data
        return len(data)


class _Encoded(ofpp.OFPAction):
    """Actions that are serialized already, as most recur in many flows."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.len = len(data)

    def serialize(self, buf: bytearray, offset: int) -> None:
        buf[len(buf) :] = bytes(max(0, offset - len(buf)))
        buf[offset:] = self._data


class Stream(ofproto_parser.MsgBase):
    """Many bundle additions sent as one request.

    They share its transaction id, so os-ken follows them with a single barrier and
    still reports an error in any of them.
    """

    def __init__(self, datapath: Any, bundle: int, messages: Sequence[Any]) -> None:
        super().__init__(datapath)
        self._bundle = bundle
        self._messages = messages

    def serialize(self) -> None:
        self.buf = bytearray()
        for message in self._messages:
            add = ofpp.ONFBundleAddMsg(
                self.datapath, self._bundle, BUNDLE_FLAGS, message, []
            )
            add.set_xid(self.xid)
            add.serialize()
            self.buf += add.buf


class Encoder:
    def __init__(self, first_table: int) -> None:
        self._shift = first_table - FIRST_TABLE
        self._encode = functools.lru_cache(maxsize=4096)(self._serialize)

    def table(self, table: int) -> int:
        return table + self._shift if table >= FIRST_TABLE else table

    def actions(self, actions: Iterable[Action]) -> list[Any]:
        return [_Encoded(self._join(actions))]

    def add(
        self,
        datapath: Any,
        flow: Flow,
        meter: int | None,
        reset: bool,
        cookie: int = COOKIE,
    ) -> Any:
        instructions = [ofpp.OFPInstructionMeter(meter)] if meter else []
        if flow.actions:
            instructions.append(
                ofpp.OFPInstructionActions(
                    ofp.OFPIT_APPLY_ACTIONS, self.actions(flow.actions)
                )
            )
        return ofpp.OFPFlowMod(
            datapath,
            cookie=cookie,
            table_id=self.table(flow.table),
            priority=flow.priority,
            flags=ofp.OFPFF_RESET_COUNTS if reset else 0,
            match=_Match(flow.match),
            instructions=instructions,
        )

    def delete(
        self, datapath: Any, flow: Flow | None = None, cookie: int = COOKIE
    ) -> Any:
        """Delete one flow, or all that have the cookie."""
        return ofpp.OFPFlowMod(
            datapath,
            command=ofp.OFPFC_DELETE_STRICT if flow else ofp.OFPFC_DELETE,
            table_id=self.table(flow.table) if flow else ofp.OFPTT_ALL,
            priority=flow.priority if flow else 0,
            match=_Match(flow.match if flow else ()),
            out_port=ofp.OFPP_ANY,
            out_group=ofp.OFPG_ANY,
            **EXACT_COOKIE | {"cookie": cookie},
        )

    def dump(self, datapath: Any, table: int, match: Match) -> Any:
        return ofpp.OFPFlowStatsRequest(
            datapath, table_id=self.table(table), match=_Match(match), **EXACT_COOKIE
        )

    def _join(self, actions: Iterable[Action]) -> bytes:
        return b"".join(map(self._encode, actions))

    def _serialize(self, action: Action) -> bytes:
        buf = bytearray()
        for part in self._translate(action):
            start = len(buf)
            part.serialize(buf, start)
            buf += bytes(start + part.len - len(buf))
        return bytes(buf)

    def _translate(self, action: Action) -> Iterator[Any]:
        match action:
            case flows.Load(target, value):
                for start in range(0, target.width, 64):
                    width = min(64, target.width - start)
                    part = Bits(target.field, width, target.offset + start)
                    bits = value >> start & (1 << width) - 1
                    yield ofpp.NXActionRegLoad(_range(part), part.field, bits)
            case flows.Move(source, target):
                yield ofpp.NXActionRegMove(
                    source.field,
                    target.field,
                    source.width,
                    source.offset,
                    target.offset,
                )
            case flows.Resubmit(table):
                yield ofpp.NXActionResubmitTable(table_id=self.table(table))
            case flows.Output(port, max_len):
                if isinstance(port, Bits):
                    yield ofpp.NXActionOutputReg(_range(port), port.field, 0)
                elif max_len is None:
                    yield ofpp.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)
                else:
                    yield ofpp.NXActionOutputTrunc(port, max_len)
            case flows.PushVlan():
                yield ofpp.OFPActionPushVlan()
            case flows.PopVlan():
                yield ofpp.OFPActionPopVlan()
            case flows.Hash(target, with_ports, basis):
                fields = _HASH_SYMMETRIC_L3L4_UDP if with_ports else _HASH_SYMMETRIC_L3
                yield ofpp.NXActionMultipath(
                    fields=fields,
                    basis=fields ^ basis,
                    algorithm=nicira_ext.NX_MP_ALG_MODULO_N,
                    max_link=(1 << target.width) - 1,
                    arg=0,
                    ofs_nbits=_range(target),
                    dst=target.field,
                )
            case flows.Clone(actions):
                yield ofpp.NXActionUnknown(_NXAST_CLONE, bytes(6) + self._join(actions))
            case flows.Learn():
                yield ofpp.NXActionUnknown(_NXAST_LEARN2, self._learn(action))
            case _:
                assert_never(action)

    def _learn(self, learn: flows.Learn) -> bytes:
        """The second form of the action, which adds a limit and a result."""
        head = ofpp.NXActionLearn(
            self.table(learn.table),
            specs=[],
            hard_timeout=learn.seconds,
            cookie=learn.cookie,
            flags=_LEARN_DELETE_LEARNED | _LEARN_WRITE_RESULT,
        ).serialize_body()
        result = bytearray(struct.pack("!IHxx", learn.limit, learn.succeeded.offset))
        ofp.oxm_serialize_header(_field(learn.succeeded.field)[0], result, len(result))
        specs = [
            ofpp.NXFlowSpecMatch(load.value, _start(load.target), load.target.width)
            for load in learn.fixed
        ]
        specs += [
            ofpp.NXFlowSpecMatch(_start(b), _start(b), b.width) for b in learn.same
        ]
        then = learn.then
        specs.append(
            ofpp.NXFlowSpecLoad(then.value, _start(then.target), then.target.width)
        )
        return b"".join([head, result, *(spec.serialize() for spec in specs)])


def _range(bits: Bits) -> Any:
    return nicira_ext.ofs_nbits(bits.offset, bits.offset + bits.width - 1)


def _start(bits: Bits) -> tuple[str, int]:
    return bits.field, bits.offset
