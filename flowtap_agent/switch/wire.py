"""Turn flows into OpenFlow 1.3 messages."""

import functools
import operator
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, assert_never

from os_ken.ofproto import nicira_ext, ofproto_common, ofproto_parser
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap.model.matching.match import Match
from flowtap_agent.compile import flows
from flowtap_agent.compile.flows import Action, Bits, SwitchFlow, Term
from flowtap_agent.compile.pipeline import COOKIE, FIRST_TABLE, Table
from flowtap_agent.switch.answers import CONTROLLER_ID

BUNDLE_FLAGS = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
EXACT_COOKIE = {"cookie": COOKIE, "cookie_mask": 2**64 - 1}
# Given a whole cookie, the switch visits all flows that have it, even to delete one.
# Without the last bit, which only tells our own flows apart, it searches the table.
_OURS = {"cookie": COOKIE, "cookie_mask": 2**64 - 2}

# From Open vSwitch's ofp-actions.c and nicira-ext.h; os-ken lacks these.
_NXAST_REG_MOVE = 6
_NXAST_CLONE = 42
_NXAST_LEARN2 = 45
_LEARN_DELETE_LEARNED = 2
_LEARN_WRITE_RESULT = 4
_HASH_SYMMETRIC_L3L4_UDP = 3
_HASH_SYMMETRIC_L3 = 6
_CT_COMMIT, _CT_NO_TABLE = 1, 0xFF
_ADD_OR_MODIFY_GROUP = 0x8000
_HEADERS = {"ct_nw_proto": 0x0001EE01, "ct_tp_dst": 0x0001FA02}

# To pick a bucket of a select group, the datapath hashes the frame and starts anew.
# That ends the present actions too, unless they are a bucket's.
_OUTER_GROUP, _HASHING_GROUP = 0xF107_0000, 0xF107_0001

# A node may have 100,000 flows, and os-ken's own flow-mod takes five times as long.
_header = struct.Struct("!BBHI").pack
_head = struct.Struct("!HH").pack
# The cookie and its mask, table, command, idle and hard timeout, priority, buffer,
# port, group and flags.
_flow_mod = struct.Struct("!QQBBHHHIIIHxx").pack
_first = operator.itemgetter(0)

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


@functools.cache
def _field_header(name: str) -> bytes:
    if name in _HEADERS:
        return _HEADERS[name].to_bytes(4)
    data = bytearray()
    ofp.oxm_serialize_header(_field(name)[0], data, 0)
    return bytes(data)


@functools.lru_cache(maxsize=1024)
def _around_value(name: str, mask: int) -> tuple[bytes, int, bytes]:
    """What comes before a term's value, the value's size, and what comes after."""
    number, size, exact = _field(name)
    data, after = bytearray(), b"" if mask == exact else mask.to_bytes(size)
    ofp.oxm_serialize(number, bytes(size), after, data, 0)
    return bytes(data[: -size - len(after)]), size, after


@functools.lru_cache(maxsize=8192)
def _term(term: Term) -> tuple[int, bytes]:
    name, value, mask = term
    before, size, after = _around_value(name, mask)
    return _PREREQUISITES.get(name, 9), before + value.to_bytes(size) + after


@functools.lru_cache(maxsize=1024)
def _addition(
    cookie: int, table: int, idle: int, hard: int, priority: int, flags: int
) -> bytes:
    command, buffer = ofp.OFPFC_ADD, ofp.OFP_NO_BUFFER
    return _flow_mod(
        cookie, 0, table, command, idle, hard, priority, buffer, 0, 0, flags
    )


def _oxm(match: Match) -> bytes:
    body = b"".join([data for _, data in sorted(map(_term, match), key=_first)])
    length = 4 + len(body)
    return _head(ofp.OFPMT_OXM, length) + body + bytes(-length % 8)


def value_in(data: bytes, start: int, register: str) -> int:
    """From the match that begins at ``start``. It is 0 if the register is not there."""
    wanted = int.from_bytes(_field_header(register)) >> 9
    at, end = start + 4, start + int.from_bytes(data[start + 2 : start + 4])
    while at < end:
        # Its class and field, whether it has a mask, and its length.
        header = int.from_bytes(data[at : at + 4])
        if header >> 9 == wanted:
            return int.from_bytes(data[at + 4 : at + 4 + _field(register)[1]])
        at += 4 + (header & 0xFF)
    return 0


def flow_mod(body: bytes, xid: int = 0) -> bytes:
    """The whole message, for what `Encoder.add` or `Encoder.delete` returned."""
    return _message(ofp.OFPT_FLOW_MOD, xid, body)


def _message(kind: int, xid: int, body: bytes) -> bytes:
    return _header(ofp.OFP_VERSION, kind, ofp.OFP_HEADER_SIZE + len(body), xid) + body


class _Match(ofpp.OFPMatch):
    """A match given in integers, which OFPMatch would have us spell as text."""

    def __init__(self, match: Match) -> None:
        self._match = match

    def stringify_attrs(self) -> Iterator[tuple[str, Match]]:
        yield "oxm_fields", self._match

    def serialize(self, buf: bytearray, offset: int) -> int:
        data = _oxm(self._match)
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


class FlowMod(ofproto_parser.MsgBase):
    """One of what `Encoder.add` and `Encoder.delete` return, outside any bundle."""

    def __init__(self, datapath: Any, body: bytes) -> None:
        super().__init__(datapath)
        self._body = body

    def serialize(self) -> None:
        self.buf = bytearray(flow_mod(self._body, self.xid))


class Stream(ofproto_parser.MsgBase):
    """Many bundle additions sent as one request.

    They share its transaction id, so os-ken follows them with a single barrier and
    still reports an error in any of them.
    """

    def __init__(
        self, datapath: Any, bundle: int, messages: Sequence[bytes], opens: bool = False
    ) -> None:
        super().__init__(datapath)
        self._bundle = bundle
        self._messages = messages
        self._opens = opens

    def serialize(self) -> None:
        def head(kind: int, control: int = 0) -> bytes:
            vendor = ofproto_common.ONF_EXPERIMENTER_ID
            return struct.pack(
                "!IIIHH", vendor, kind, self._bundle, control, BUNDLE_FLAGS
            )

        add = head(ofp.ONF_ET_BUNDLE_ADD_MESSAGE)
        bodies = [add + flow_mod(body, self.xid) for body in self._messages]
        if self._opens:
            bodies.insert(0, head(ofp.ONF_ET_BUNDLE_CONTROL, ofp.ONF_BCT_OPEN_REQUEST))
        self.buf = bytearray().join(
            _message(ofp.OFPT_EXPERIMENTER, self.xid, body) for body in bodies
        )


class Encoder:
    def __init__(self, first_table: int) -> None:
        self._shift = first_table - FIRST_TABLE
        self._encode = functools.lru_cache(maxsize=4096)(self._serialize)
        self._instruction = functools.lru_cache(maxsize=1024)(self._apply)

    def table(self, table: int) -> int:
        return table + self._shift if table >= FIRST_TABLE else table

    def actions(self, actions: Iterable[Action]) -> list[Any]:
        return [_Encoded(self._join(actions))]

    def add(
        self,
        flow: SwitchFlow,
        meter: int | None,
        reset: bool,
        cookie: int = COOKIE,
        idle_seconds: int = 0,
    ) -> bytes:
        flags = ofp.OFPFF_RESET_COUNTS if reset else 0
        table, seconds = self.table(flow.table), flow.seconds
        body = _addition(cookie, table, idle_seconds, seconds, flow.priority, flags)
        body += _oxm(flow.match)
        if meter:
            body += _head(ofp.OFPIT_METER, 8) + meter.to_bytes(4)
        return body + self._instruction(flow.actions)

    def _apply(self, actions: tuple[Action, ...]) -> bytes:
        data = self._join(actions)
        return data and _head(ofp.OFPIT_APPLY_ACTIONS, 8 + len(data)) + bytes(4) + data

    def delete(self, flow: SwitchFlow | None = None, cookie: int = COOKIE) -> bytes:
        """Delete one flow, or all that have the cookie."""
        which, match = (
            (ofp.OFPTT_ALL, ofp.OFPFC_DELETE, 0, 0, 0),
            flow.match if flow else (),
        )
        if flow:
            which = (
                self.table(flow.table),
                ofp.OFPFC_DELETE_STRICT,
                0,
                0,
                flow.priority,
            )
        anywhere = (ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY)
        mask = (_OURS if flow else EXACT_COOKIE)["cookie_mask"]
        return _flow_mod(cookie, mask, *which, *anywhere, 0) + _oxm(match)

    def dump(self, datapath: Any, table: int, match: Match) -> Any:
        return ofpp.OFPFlowStatsRequest(
            datapath, table_id=self.table(table), match=_Match(match), **_OURS
        )

    def groups(self, datapath: Any, wanted: bool) -> list[Any]:
        """The messages that add or delete the groups which `NewPass` needs."""
        onward = self.actions([flows.Resubmit(Table.BATCH)])
        groups = [
            (ofp.OFPGT_SELECT, _HASHING_GROUP, ofpp.OFPBucket(1, actions=onward)),
            (
                ofp.OFPGT_INDIRECT,
                _OUTER_GROUP,
                ofpp.OFPBucket(actions=[ofpp.OFPActionGroup(_HASHING_GROUP)]),
            ),
        ]
        if wanted:
            return [
                ofpp.OFPGroupMod(datapath, _ADD_OR_MODIFY_GROUP, kind, number, [bucket])
                for kind, number, bucket in groups
            ]
        return [
            ofpp.OFPGroupMod(datapath, ofp.OFPGC_DELETE, kind, number)
            for kind, number, _ in reversed(groups)
        ]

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
                    yield _Encoded(_load(part) + bits.to_bytes(8))
            case flows.Move(source, target):
                places = struct.pack("!3H", source.width, source.offset, target.offset)
                names = _field_header(source.field) + _field_header(target.field)
                yield ofpp.NXActionUnknown(_NXAST_REG_MOVE, places + names)
            case flows.Resubmit(table):
                yield ofpp.NXActionResubmitTable(table_id=self.table(table))
            case flows.Output(port, max_len):
                if isinstance(port, Bits):
                    yield ofpp.NXActionOutputReg(_range(port), port.field, 0)
                elif port == flows.TO_CONTROLLER:
                    whole = ofp.OFPCML_NO_BUFFER
                    yield ofpp.NXActionController(whole, CONTROLLER_ID, ofp.OFPR_ACTION)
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
            case flows.Track(zone, table, commits):
                yield ofpp.NXActionCT(
                    _CT_COMMIT * commits,
                    zone.field,
                    _range(zone),
                    self.table(table),
                    0,
                    [],
                )
            case flows.Commit(zone):
                mark = ofpp.OFPActionSetField(ct_mark=1)
                yield ofpp.NXActionCT(
                    _CT_COMMIT, zone.field, _range(zone), _CT_NO_TABLE, 0, [mark]
                )
            case flows.Untrack():
                yield ofpp.NXActionCTClear()
            case flows.NewPass():
                yield ofpp.OFPActionGroup(_OUTER_GROUP)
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
        result = struct.pack("!IHxx", learn.limit, learn.succeeded.offset)
        result += _field_header(learn.succeeded.field)
        specs = [
            ofpp.NXFlowSpecMatch(load.value, _start(load.target), load.target.width)
            for load in learn.fixed
        ]
        pairs = [(bits, bits) for bits in learn.same]
        pairs += [each for pair in learn.swapped for each in (pair, pair[::-1])]
        specs += [
            ofpp.NXFlowSpecMatch(_start(present), _start(new), new.width)
            for present, new in pairs
        ]
        then = learn.then
        specs.append(
            ofpp.NXFlowSpecLoad(then.value, _start(then.target), then.target.width)
        )
        return b"".join([head, result, *(spec.serialize() for spec in specs)])


@functools.cache
def _load(target: Bits) -> bytes:
    """The action without its last eight bytes, which are the value."""
    data = bytearray()
    ofpp.NXActionRegLoad(_range(target), target.field, 0).serialize(data, 0)
    return bytes(data[:-8])


def _range(bits: Bits) -> Any:
    return nicira_ext.ofs_nbits(bits.offset, bits.offset + bits.width - 1)


def _start(bits: Bits) -> tuple[str, int]:
    return bits.field, bits.offset
