"""Choose the reader of a connection."""

from flowtap.model.rules import Direction, Protocol
from flowtap.model.rules.connections import FiveTuple
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.protocols.amqp.session import AmqpSession
from flowtap.monitor.gate.protocols.mysql.session import MysqlSession
from flowtap.monitor.gate.protocols.mysql.threads import Threads
from flowtap.monitor.gate.protocols.postgres.session import PostgresSession
from flowtap.monitor.gate.protocols.reader import Reader
from flowtap.monitor.gate.protocols.redis.session import RedisSession
from flowtap.monitor.gate.protocols.tls.session import TlsSession
from flowtap.monitor.gate.protocols.web import Web


def reader_of(protocol: Protocol, port: Protected, flow: FiveTuple) -> Reader:
    is_client = flow.direction is Direction.OUT
    if protocol is Protocol.HTTP:
        return Web(port.meter, is_client)
    if protocol is Protocol.REDIS:
        return RedisSession()
    if protocol is Protocol.TLS:
        return TlsSession()
    if protocol is Protocol.POSTGRES:
        return PostgresSession(port.project.plans)
    if protocol is Protocol.MYSQL:
        ends = (port.id, flow.src_ip, flow.dst_ip, flow.dst_port)
        return MysqlSession(port.project.plans, Threads(port.project.threads, ends))
    return AmqpSession(port.meter, is_client)
