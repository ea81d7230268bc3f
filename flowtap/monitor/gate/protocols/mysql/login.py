"""Follow a MySQL connection until the server accepts its user."""

from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable, encrypted, malformed
from flowtap.monitor.gate.protocols.mysql import charsets, packets
from flowtap.monitor.gate.protocols.mysql.context import Context, database_name
from flowtap.monitor.gate.protocols.mysql.packets import Message
from flowtap.monitor.gate.protocols.sql.mysql import literals

_NO_BACKSLASH_ESCAPES: Final = 0x0200
_ANSI_QUOTES: Final = 0x8000
_NEEDED: Final = packets.PROTOCOL_41 | packets.SECURE_CONNECTION
#: The bytes with which a client asks for TLS. Its hello follows at once.
TLS_REQUEST: Final = 36
NOT_MYSQL: Final = (
    "the client speaks out of turn, or does not speak MySQL; "
    "another protocol needs a tcp rule"
)


class Login:
    def __init__(self) -> None:
        self.is_done = False
        self.capabilities = 0
        self.context = Context("", charsets.ASCII, 0)
        # The server's number for the connection.
        self.thread = -1
        self._offered = 0
        self._terms = b""
        self._has_answered = False
        self._may_speak = False

    def server(self, message: bytes) -> None:
        first = message[0] if message else -1
        if first == packets.ERROR:
            # After a failed change of user, the old session would go on.
            self._may_speak = False
        elif self.thread < 0:
            self._greeting(Fields(message, "little"))
        elif first == packets.OK and self._has_answered:
            status = packets.status_of_ok(message, 0, len(message))
            dialect = literals.MYSQL if self._offered & packets.IS_MYSQL else 0
            if status & _NO_BACKSLASH_ESCAPES:
                dialect |= literals.NO_BACKSLASH_ESCAPES
            if status & _ANSI_QUOTES:
                dialect |= literals.ANSI_QUOTES
            # MariaDB announces ORACLE only as the ANSI_QUOTES that it implies.
            if dialect & (literals.MYSQL | literals.ANSI_QUOTES):
                dialect |= literals.OWN_MODES
            self.context = Context(self.context.database, self.context.codec, dialect)
            self.is_done = True
        else:
            self._may_speak = True

    def client(self, message: Message) -> None:
        # The server would run a message numbered 0 as a command, once it is ready.
        if not self._may_speak or message.sequence == 0:
            raise Unreadable(NOT_MYSQL)
        self._may_speak = False
        if self._has_answered:
            return
        start = message.start
        # Servers take some of these from the request for TLS, and some from the login.
        terms = start[:4] + start[8:9] + start[28:32]
        if not self._terms and int.from_bytes(start[:4], "little") & packets.SSL:
            if message.length != TLS_REQUEST - 4:
                raise Unreadable(NOT_MYSQL)
            self._terms, self._may_speak = terms, True
            raise encrypted(0)
        if self._terms and terms != self._terms:
            raise malformed("a login that differs from its request for TLS")
        self._response(Fields(start, "little"))
        self._has_answered = True

    def change_user(self, fields: Fields) -> None:
        fields.terminated()
        fields.counted(1)
        database = fields.terminated()
        self._start(database, fields.integer(2))
        self.is_done = self._may_speak = False

    def _start(self, database: bytes, collation: int) -> None:
        codec = charsets.of_collation(collation)
        self.context = Context(database_name(database, codec), codec, 0)

    def _greeting(self, fields: Fields) -> None:
        if fields.integer(1) != 10:
            raise Unreadable(
                "the server does not speak MySQL; give its port a tcp rule"
            )
        fields.terminated()
        thread = fields.integer(4)
        fields.take(9)
        offered, collation = fields.integer(2), fields.integer(1)
        fields.take(2)
        offered |= fields.integer(2) << 16
        fields.take(7)
        if not offered & packets.IS_MYSQL:
            offered |= fields.integer(4) << 32
        # The server falls back to it when it does not know the client's.
        if charsets.of_collation(collation) == charsets.UNSAFE:
            raise Unreadable(
                "the server's character set can hide a quote; "
                "set its character_set_server to utf8mb4"
            )
        self.thread, self._offered = thread, offered
        self._may_speak = True

    def _response(self, fields: Fields) -> None:
        asked = fields.integer(4)
        if asked & (packets.COMPRESS | packets.ZSTD):
            raise Unreadable(
                "the client asks for the compressed protocol; turn it off in the driver"
            )
        if asked & _NEEDED != _NEEDED:
            raise Unreadable(
                "the client speaks a protocol older than MySQL 4.1; upgrade its driver"
            )
        fields.take(4)
        collation = fields.integer(1)
        fields.take(19)
        extended = fields.integer(4)
        if not asked & packets.IS_MYSQL:
            asked |= extended << 32
        self.capabilities = asked & self._offered
        fields.terminated()
        is_long = asked & packets.LONG_AUTH_DATA
        fields.take(fields.packed() if is_long else fields.integer(1))
        has_database = asked & packets.CONNECT_WITH_DB and fields
        database = fields.terminated() if has_database else b""
        # The server would strip them, as old clients sent them.
        if database.startswith((b"'", b'"')):
            raise Unreadable("the database's name is in quotes; take them off")
        self._start(database, collation)
