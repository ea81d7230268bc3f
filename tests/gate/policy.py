"""Rules for the two ends of the rig."""

from tests.gate.rig import (
    CLIENT,
    CLIENT6,
    CRAFTED,
    CRAFTED6,
    SERVER,
    SERVER6,
    SINK,
    WEB,
)

ALLOWED = (("GET", "/ok/**"), ("HEAD", "/ok/**"), ("POST", "/ok/**"))


def connections(direction, *ports, protocol="tcp", **more):
    peers = [SERVER, SERVER6] if direction == "out" else [CLIENT, CLIENT6]
    return {
        "version": 1,
        "service": "shop" if direction == "in" else "front",
        "services": {"peer": [*peers, CRAFTED, CRAFTED6]},
        "connections": [
            {"direction": direction, "peer": "peer", "protocol": protocol, "port": port}
            for port in ports
        ],
        **more,
    }


def web(direction, allowed=ALLOWED, also=(), **more):
    scope = {"direction": direction, "protocol": "http"}
    return connections(
        direction,
        WEB,
        SINK,
        *also,
        speaks=[{**scope, "port": [WEB, SINK]}],
        requests=[{**scope, "action": a, "target": t} for a, t in allowed],
        **more,
    )


def reading(direction, protocol, port, allowed, **more):
    scope = {"direction": direction, "protocol": protocol}
    return connections(
        direction,
        port,
        speaks=[{**scope, "port": port}],
        requests=[{**scope, "action": a, "target": t} for a, t in allowed],
        **more,
    )


def billing():
    """The client may bill a user, once, while it serves that user's rental."""
    rules = web("out")
    served = {"direction": "in", "protocol": "http"}
    rules["connections"].append({"direction": "in", "protocol": "tcp", "port": 80})
    rules["speaks"].append({**served, "port": 80})
    post = {"protocol": "http", "action": "POST"}
    rules["requests"] += [
        {**post, "direction": "in", "kind": "rent", "target": "/rent"},
        {**post, "direction": "out", "kind": "bill", "target": "/bill"},
    ]
    rules["integrity"] = [
        {"kind": "bill", "value": "json:user", "serving": "rent", "equals": "json:user"}
    ]
    return rules
