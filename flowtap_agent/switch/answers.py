"""Hear answers to probes, and samples, on an OpenFlow connection of our own.

On the agent's connection, Neutron's ``log`` extension limits the switch to 100 frames
a second, and logs each one. A port scan could then make every member seem dead.
"""

import socket
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

from os_ken.ofproto import nicira_ext, ofproto_common
from os_ken.ofproto import ofproto_v1_3 as ofp
from oslo_log import log as logging
from oslo_utils import netutils

LOG = logging.getLogger(__name__)

#: A flow's frames go only to the connections that have given the id which it names.
CONTROLLER_ID = 0xF107

_HEADER = struct.Struct(ofp.OFP_HEADER_PACK_STR)
# A frame's length, its table, and the length of the fields that come with it.
_PACKET_IN = struct.Struct("!4xHxB10xH")
_FIELDS_START = 16


class Heard(NamedTuple):
    frame: bytes
    table: int
    fields: bytes
    """An OpenFlow match, with the registers as they were."""


def _heard(body: bytes) -> Heard:
    length, table, size = _PACKET_IN.unpack_from(body)
    return Heard(body[-length:], table, body[_FIELDS_START : _FIELDS_START + size])


def _message(kind: int, body: bytes = b"", xid: int = 0) -> bytes:
    return _HEADER.pack(ofp.OFP_VERSION, kind, _HEADER.size + len(body), xid) + body


_GREETING = (
    _message(ofp.OFPT_HELLO)
    + _message(ofp.OFPT_SET_CONFIG, struct.pack("!HH", 0, ofp.OFPCML_NO_BUFFER))
    + _message(
        ofp.OFPT_EXPERIMENTER,
        struct.pack(
            "!II6xH",
            ofproto_common.NX_EXPERIMENTER_ID,
            nicira_ext.NXT_SET_CONTROLLER_ID,
            CONTROLLER_ID,
        ),
    )
    + _message(ofp.OFPT_BARRIER_REQUEST)
)


class Answers:
    def __init__(self, address: str, port: int) -> None:
        #: What the switch must be told to connect to.
        self.target = f"tcp:{netutils.escape_ipv6(address)}:{port}"
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            self._listener = socket.create_server((address, port), family=family)
        except OSError as error:
            raise RuntimeError(f"Cannot use [flowtap] answer_port: {error}") from None
        self._changed = threading.Condition()
        self._ready: set[socket.socket] = set()

    def can_come(self, seconds: float = 0) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: self._ready, seconds))

    def serve(
        self, on_frame: Callable[[Heard], None], on_connect: Callable[[], None]
    ) -> None:
        while True:
            arguments = self._listener.accept()[0], on_frame, on_connect
            threading.Thread(target=self._listen, args=arguments, daemon=True).start()

    def _listen(
        self,
        link: socket.socket,
        on_frame: Callable[[Heard], None],
        on_connect: Callable[[], None],
    ) -> None:
        try:
            with link, link.makefile("rb") as stream:
                link.sendall(_GREETING)
                while head := stream.read(_HEADER.size):
                    _, kind, length, xid = _HEADER.unpack(head)
                    body = stream.read(max(length - _HEADER.size, 0))
                    if kind == ofp.OFPT_PACKET_IN:
                        on_frame(_heard(body))
                    elif kind == ofp.OFPT_ECHO_REQUEST:
                        link.sendall(_message(ofp.OFPT_ECHO_REPLY, body, xid))
                    elif kind == ofp.OFPT_BARRIER_REPLY:
                        with self._changed:
                            self._ready.add(link)
                            self._changed.notify_all()
                        on_connect()
        except (OSError, struct.error) as error:
            LOG.debug("The connection for FlowTap's probes has ended: %s", error)
        finally:
            with self._changed:
                self._ready.discard(link)
