"""End a connection's TLS: be a client to its server, and then a server to its client.

The server goes first, so that the client is answered only by a key which the real
server has proved, and with the version and protocol which that server has chosen.
"""

import ssl
from typing import Final

from flowtap.monitor.gate import keys as contexts
from flowtap.monitor.gate.keys import Key
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.tls.hello import Hello, Hellos

#: About what OpenSSL holds for the two legs.
BYTES: Final = 96 << 10
_PROTOCOLS: Final = (b"h2", b"http/1.1", b"postgresql")
_RECORD: Final = 16 << 10
# What one end may send while the other has not finished its handshake.
_EARLY_BYTES: Final = 256 << 10


class _Side:
    """The gate's TLS with one real end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls: ssl.SSLObject | None = None
        self.is_ready = self.has_said_end = False
        #: The lengths of its records that are yet to be written to the other.
        self.lengths: list[int] = []


class Tunnel:
    def __init__(self, keys: list[Key], allows_http2: bool) -> None:
        self._keys, self._allows_http2 = keys, allows_http2
        self._hellos: Hellos | None = Hellos()
        self._client, self._server = _Side("client"), _Side("server")
        self._early: list[bytes] = []
        self._early_bytes = 0

    def has_said_end(self, from_client: bool) -> bool:
        return (self._client if from_client else self._server).has_said_end

    def outgoing(self, to_client: bool) -> bytes:
        return (self._client if to_client else self._server).outgoing.read()

    def decrypt(self, from_client: bool, raw: bytes) -> bytes:
        """Raises ``Unreadable``."""
        side = self._client if from_client else self._server
        if side.has_said_end:
            return b""
        side.incoming.write(raw)
        if not self._client.is_ready:
            self._shake_hands(from_client, raw)
        tls, pieces = side.tls, []
        try:
            while tls is not None and side.is_ready and side.incoming.pending:
                piece = tls.read(_RECORD)
                if not piece:
                    raise ssl.SSLZeroReturnError
                side.lengths.append(len(piece))
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            side.has_said_end = True
        except ssl.SSLError as error:
            raise _broken(side, error) from None
        return b"".join(pieces)

    def encrypt(self, from_client: bool, plain: bytes) -> None:
        """In records as long as the sender's. No bytes stand for its last word."""
        sender = self._client if from_client else self._server
        receiver = self._server if from_client else self._client
        tls = receiver.tls
        if tls is None or not receiver.is_ready:
            self._early.append(plain)
            return
        lengths, at = sender.lengths, 0
        try:
            if not plain:
                tls.unwrap()
            while at < len(plain):
                end = at + (lengths.pop(0) if lengths else _RECORD)
                tls.write(plain[at:end])
                at = end
        except ssl.SSLError:
            # It waits for the receiver's word, or has failed, as `decrypt` will tell.
            return

    def forget_lengths(self, from_client: bool) -> None:
        (self._client if from_client else self._server).lengths.clear()

    def _shake_hands(self, from_client: bool, raw: bytes) -> None:
        self._early_bytes += len(raw)
        if self._early_bytes > _EARLY_BYTES:
            raise OverLimit("a TLS handshake that does not end; correct the client")
        hellos, client, server = self._hellos, self._client, self._server
        if hellos is not None and from_client:
            hellos.feed(raw)
            if (hello := hellos.next()) is not None:
                self._hellos = None
                self._greet_server(hello)
        if not server.is_ready and _advance(server):
            self._greet_client()
        if _advance(client):
            early, self._early = self._early, []
            for plain in early:
                self.encrypt(False, plain)

    def _greet_server(self, hello: Hello) -> None:
        known = _PROTOCOLS if self._allows_http2 else _PROTOCOLS[1:]
        offered = tuple([p.decode() for p in known if p in hello.protocols])
        server = self._server
        server.tls = contexts.toward_server(offered, hello.offers_1_3).wrap_bio(
            server.incoming, server.outgoing, server_hostname=hello.name or None
        )

    def _greet_client(self) -> None:
        tls, client = self._server.tls, self._client
        assert tls is not None
        certificate = tls.getpeercert(True) or b""
        for key in self._keys if certificate else ():
            if key.is_in(certificate):
                is_1_3 = tls.version() == "TLSv1.3"
                context = key.toward_client(tls.selected_alpn_protocol(), is_1_3)
                client.tls = context.wrap_bio(client.incoming, client.outgoing, True)
                return
        raise Unreadable(
            "the server's certificate is not for a key that the monitor was given; "
            "if it was renewed, grant the new key"
        )


def _advance(side: _Side) -> bool:
    """Whether its handshake is complete."""
    if side.tls is None:
        return False
    try:
        side.tls.do_handshake()
    except ssl.SSLWantReadError:
        return False
    except ssl.SSLError as error:
        raise _broken(side, error) from None
    side.is_ready = True
    return True


def _broken(side: _Side, error: ssl.SSLError) -> Unreadable:
    reason = str(error.reason).lower().replace("_", " ")
    return Unreadable(
        f"TLS with the {side.name} has failed: {reason}; the monitor needs TLS 1.2 or "
        "later, and shows no client certificate"
    )
