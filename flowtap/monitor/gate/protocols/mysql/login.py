"""Follow a MySQL connection until the server accepts its user."""

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.mysql import answers, context
from flowtap.monitor.gate.protocols.mysql.context import Context
from flowtap.monitor.gate.protocols.mysql.packets import Can, Message
from flowtap.monitor.gate.protocols.sql.literals import Quoting

_NO_BACKSLASH_ESCAPES, _ANSI_QUOTES = 0x0200, 0x8000
_NEEDED = Can.PROTOCOL_41 | Can.SECURE_CONNECTION


class Login:
    def __init__(self) -> None:
        self.is_done = False
        self.capabilities = 0
        self.context = Context(None, "ascii")
        self.quoting = Quoting()
        self._offered: int | None = None
        self._has_answered = False
        self._may_speak = False

    def server(self, message: Message) -> None:
        first = message.start[:1]
        if first == answers.ERROR:
            # After a failed change of user, the old session would go on.
            self._may_speak = False
        elif self._offered is None:
            self._greeting(Fields(message.start, "little"))
        elif first == answers.OK and self._has_answered:
            status = answers.status_of_ok(message)
            self.quoting = Quoting(
                not status & _NO_BACKSLASH_ESCAPES, bool(status & _ANSI_QUOTES)
            )
            self.is_done = True
        else:
            self._may_speak = True

    def client(self, message: Message) -> None:
        # The server would run a message numbered 0 as a command, once it is ready.
        if not self._may_speak or message.sequence == 0:
            raise Unreadable("the client speaks out of turn, or does not speak MySQL")
        self._may_speak = False
        if not self._has_answered:
            self._response(Fields(message.start, "little"))
            self._has_answered = True

    def change_user(self, fields: Fields) -> None:
        fields.terminated()
        fields.counted(1)
        database = context.database_name(fields.terminated())
        self.context = Context(database, context.codec_of(fields.integer(2)))
        self.is_done = self._may_speak = False

    def _greeting(self, fields: Fields) -> None:
        if fields.integer(1) != 10:
            raise Unreadable("the server does not speak MySQL")
        fields.terminated()
        fields.take(13)
        offered, collation = fields.integer(2), fields.integer(1)
        fields.take(2)
        offered |= fields.integer(2) << 16
        fields.take(7)
        if not offered & Can.MYSQL:
            offered |= fields.integer(4) << 32
        # The server falls back to it when it does not know the client's.
        if collation in context.UNSAFE_COLLATIONS:
            raise Unreadable("the server's character set can hide a quote")
        self._offered = offered
        self._may_speak = True

    def _response(self, fields: Fields) -> None:
        asked = fields.integer(4)
        if asked & Can.SSL:
            raise Unreadable("the client starts TLS, which hides its statements")
        if asked & (Can.COMPRESS | Can.ZSTD):
            raise Unreadable("the client asks for the compressed protocol")
        if asked & _NEEDED != _NEEDED:
            raise Unreadable("the client speaks a protocol older than MySQL 4.1")
        fields.take(4)
        codec = context.codec_of(fields.integer(1))
        fields.take(19)
        extended = fields.integer(4)
        if not asked & Can.MYSQL:
            asked |= extended << 32
        self.capabilities = asked & (self._offered or 0)
        fields.terminated()
        length = fields.packed() if asked & Can.LONG_AUTH_DATA else fields.integer(1)
        fields.take(length)
        database = (
            fields.terminated() if asked & Can.CONNECT_WITH_DB and fields else b""
        )
        # The server would strip them, as old clients sent them.
        if database.startswith((b"'", b'"')):
            raise Unreadable("the database's name is in quotes")
        self.context = Context(context.database_name(database), codec)
