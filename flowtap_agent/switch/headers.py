"""Read the headers of a frame that the switch has sent, and the registers with it."""

import contextlib
from collections.abc import Container
from typing import Any

from os_ken.lib.packet import ethernet
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Action, Bits
from flowtap_agent.switch.answers import Heard

_STATE = (*(Bits(f"reg{n}", 32) for n in range(16)), p.PROFILE, Bits("pkt_mark", 32))


class Sample:
    def __init__(self, heard: Heard) -> None:
        padded = heard.fields + bytes(-len(heard.fields) % 8)
        self._registers = dict(ofpp.OFPMatch.parser(padded, 0).items())
        self.frame = heard.frame

    def __getitem__(self, bits: Bits) -> int:
        whole = self._registers.get(bits.field, 0)
        return int(whole >> bits.offset & (1 << bits.width) - 1)

    def state(self) -> list[Action]:
        """The actions that put a frame where this one was."""
        origin = p.WRITABLE_IN_PORT.load(self[p.IN_PORT] & 0xFFFF)
        return [origin, *(bits.load(self[bits]) for bits in _STATE if self[bits])]


def layers(frame: bytes, wanted: Container[type]) -> tuple[dict[type, Any], bytes]:
    """The wanted headers by their class, and what follows them.

    os-ken would go on into the payload, and take a tunnel's headers for ours.
    """
    found: dict[type, Any] = {}
    kind = ethernet.ethernet
    # Its parsers raise all kinds of errors for a header that is cut short.
    with contextlib.suppress(Exception):
        while kind in wanted and kind not in found:
            header, following, frame = kind.parser(frame)
            found[kind], kind = header, following
    return found, bytes(frame or b"")
