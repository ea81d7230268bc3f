"""Have os-ken read no more of FlowTap's flows than somebody asks for.

It takes apart every match and action of a dump, which costs seconds on a full node.
Counting needs only two registers, and Neutron's search for stale flows only a cookie.
"""

import functools
import struct
from typing import Any

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap_agent.compile.pipeline import COOKIE
from flowtap_agent.switch import wire

_HEAD = struct.Struct(ofp.OFP_FLOW_STATS_0_PACK_STR)
_IN_HEAD = (
    *("length", "table_id", "duration_sec", "duration_nsec", "priority"),
    *("idle_timeout", "hard_timeout", "flags", "cookie", "packet_count", "byte_count"),
)


class FlowStats(ofpp.OFPFlowStats):
    _data: bytes

    @classmethod
    def parser(cls, buf: Any, offset: int) -> Any:
        stats = cls.__new__(cls)
        stats.__dict__.update(
            zip(_IN_HEAD, _HEAD.unpack_from(buf, offset), strict=True)
        )
        stats._data = bytes(buf[offset : offset + stats.length])
        return stats if stats.cookie == COOKIE else stats._whole

    @functools.cached_property
    def _whole(self) -> Any:
        return ofpp.OFPFlowStats.parser(self._data, 0)

    @property
    def match(self) -> Any:
        return self._whole.match

    @property
    def instructions(self) -> Any:
        return self._whole.instructions

    def value(self, register: str) -> int:
        """What the flow matches in a register, or 0."""
        return wire.value_in(self._data, _HEAD.size, register)


def install() -> None:
    ofpp.OFPFlowStatsReply.cls_stats_body_cls = FlowStats
