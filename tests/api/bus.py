"""Run on a lab's control host: its message bus as lines of JSON.

A request is ``[method, arguments]``. ``listen`` and ``heard`` collect the casts to
a host, ``heard`` of no host the notifications, and the rest go to the server.
"""

import collections
import json
import sys
import threading
import uuid

import oslo_messaging as messaging
from oslo_config import cfg

from flowtap import sync

heard = collections.defaultdict(list)


class Agent:
    target = messaging.Target(version=sync.VERSION)

    def __init__(self, host):
        self.host = host

    def sources_changed(self, context, port_ids):
        heard[self.host].append(port_ids)

    def projects_guarded(self, context, project_ids):
        heard[f"{self.host} guards"].extend(project_ids)


class Listener:
    def info(self, context, publisher_id, event_type, payload, metadata):
        if event_type.startswith(("flowtap", "member.")):
            heard[None].append([event_type, payload])


def stop(server):
    server.stop()
    server.wait()


def main(config_file):
    cfg.CONF(["--config-file", config_file])
    agents = {}
    messaging.set_transport_defaults("neutron")
    transport = messaging.get_rpc_transport(cfg.CONF)
    server = messaging.get_rpc_client(
        transport, messaging.Target(topic=sync.SERVER_TOPIC, version=sync.VERSION)
    )
    messaging.get_notification_listener(
        messaging.get_notification_transport(cfg.CONF),
        [messaging.Target(topic="notifications")],
        [Listener()],
        pool=f"test-{uuid.uuid4().hex}",
    ).start()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            if method == "listen":
                host = arguments["host"]
                target = messaging.Target(topic=sync.AGENT_TOPIC, server=host)
                agents[host] = messaging.get_rpc_server(
                    transport, target, [Agent(host)]
                )
                result = agents[host].start()
            elif method == "leave":
                agent = agents.pop(arguments["host"])
                result = threading.Thread(target=stop, args=[agent]).start()
            elif method == "heard":
                result = heard[arguments["host"]]
            else:
                result = server.call({}, method, **arguments)
            print(json.dumps({"result": result}), flush=True)
        except Exception as error:
            print(json.dumps({"error": repr(error)}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
