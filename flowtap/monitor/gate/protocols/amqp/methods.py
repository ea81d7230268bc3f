"""The numbers of AMQP's methods, each with its class in the upper half."""

from typing import Final

CHANNEL_OPEN: Final = 20 << 16 | 10
CHANNEL_CLOSE: Final = 20 << 16 | 40
CHANNEL_CLOSE_OK: Final = 20 << 16 | 41
EXCHANGE_DECLARE: Final = 40 << 16 | 10
EXCHANGE_DELETE: Final = 40 << 16 | 20
EXCHANGE_BIND: Final = 40 << 16 | 30
EXCHANGE_UNBIND: Final = 40 << 16 | 40
QUEUE_DECLARE: Final = 50 << 16 | 10
QUEUE_DECLARE_OK: Final = 50 << 16 | 11
QUEUE_BIND: Final = 50 << 16 | 20
QUEUE_PURGE: Final = 50 << 16 | 30
QUEUE_DELETE: Final = 50 << 16 | 40
QUEUE_UNBIND: Final = 50 << 16 | 50
CONSUME: Final = 60 << 16 | 20
CONSUME_OK: Final = 60 << 16 | 21
CANCEL: Final = 60 << 16 | 30
CANCEL_OK: Final = 60 << 16 | 31
PUBLISH: Final = 60 << 16 | 40
RETURN: Final = 60 << 16 | 50
DELIVER: Final = 60 << 16 | 60
GET: Final = 60 << 16 | 70
GET_OK: Final = 60 << 16 | 71
GET_EMPTY: Final = 60 << 16 | 72
ACK: Final = 60 << 16 | 80
REJECT: Final = 60 << 16 | 90
RECOVER_ASYNC: Final = 60 << 16 | 100
RECOVER: Final = 60 << 16 | 110
NACK: Final = 60 << 16 | 120
TX_SELECT: Final = 90 << 16 | 10

# Of the connection, the channel, prefetch, confirms and transactions.
HARMLESS: Final = frozenset(
    [
        *[10 << 16 | method for method in (11, 21, 31, 40, 50, 51, 70)],
        *(20 << 16 | 20, 20 << 16 | 21, 30 << 16 | 10, 60 << 16 | 10),
        *(85 << 16 | 10, 90 << 16 | 20, 90 << 16 | 30, CANCEL_OK, CHANNEL_CLOSE_OK),
    ]
)
