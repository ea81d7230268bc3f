"""A proxy with one inspector, as lean as Python allows: a link of the chain to beat.

Its arguments are its port, the next address and port, and the inspector.
"""

import select
import socket
import sys

from flowtap.monitor.gate.inspectors import base


def main(port, address, next_port, spec):
    inspector, poll, legs = base.spec(spec).make(), select.epoll(), {}
    listener = socket.create_server(("", int(port)), backlog=1024)
    poll.register(listener, select.EPOLLIN)
    while True:
        for number, _ in poll.poll():
            if number == listener.fileno():
                client, peer = listener.accept()
                server = socket.create_connection((address, int(next_port)))
                read = inspector.open(base.Ends("http", *peer, address, int(next_port)))
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    legs[source.fileno()] = source, sink, read, source is client
                    poll.register(source, select.EPOLLIN)
            elif number in legs:
                source, sink, read, from_client = legs[number]
                data = source.recv(1 << 16)
                if data and not read(from_client, data):
                    sink.sendall(data)
                    continue
                for each in (source, sink):
                    del legs[each.fileno()]
                    each.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
