"""Read from an engine's record who connected to whom."""

from collections.abc import Mapping
from typing import Any

from flowtap.model.link import looks_like_a_reply
from flowtap.model.rules.connections import ANY_DHCP_PORT
from flowtap.monitor.logs import OPEN

_ECHO_REQUESTS = (8, 128)
_IGMP = "2"
_SYN, _PUSH = 0x02, 0x08
# Suricata writes these during a connection, and always with the client as source.
_EARLY_EVENTS = ("http", "tls", "ssh")
_EVE_PROTOCOLS = {"ipv6-icmp": "icmp", "igmp": _IGMP}

# Plain tuples, as named ones would add much to what each connection costs the daemon.
#: The fields of `flowtap.model.link.Ends`.
PlainEnds = tuple[str, str, str, int | None]
#: And whether it was answered, and how many such connections are now to be counted.
Connection = tuple[PlainEnds, bool, int]


def of_zeek(log: str, record: Mapping[str, Any]) -> Connection | None:
    if log not in ("conn", OPEN):
        return None
    protocol, history = record["proto"], record.get("history", "")
    if protocol == "unknown_transport":
        protocol = str(record.get("ip_proto") or "")
    if protocol == "tcp":
        # The client's data too, as a contract may bring only one direction.
        answered = "h" in history or "d" in history or "D" in history
    else:
        answered = bool(record.get("resp_pkts"))
    client = record["id.orig_h"], record["id.orig_p"]
    server = record["id.resp_h"], record["id.resp_p"]
    ends = _ends(client, server, protocol, saw_syn="S" in history)
    return (ends, answered, log == "conn") if ends else None


def of_suricata(record: Mapping[str, Any]) -> Connection | None:
    kind = record.get("event_type")
    if kind != "flow" and kind not in _EARLY_EVENTS:
        return None
    protocol = eve_protocol(record["proto"])
    if kind != "flow":
        answered = saw_syn = True
    elif protocol == "tcp":
        flags = record.get("tcp", {})
        sent = int(flags.get("tcp_flags_ts", "0"), 16)
        got = int(flags.get("tcp_flags_tc", "0"), 16)
        answered = bool(got & _SYN or (sent | got) & _PUSH)
        saw_syn = bool(sent & _SYN)
    else:
        answered, saw_syn = bool(record["flow"].get("pkts_toclient")), False
    client = record["src_ip"], record.get("src_port", record.get("icmp_type", 0))
    server = record["dest_ip"], record.get("dest_port", 0)
    ends = _ends(client, server, protocol, saw_syn)
    return (ends, answered, kind == "flow") if ends else None


def eve_protocol(name: str) -> str:
    protocol = name.lower().lstrip("0")
    return _EVE_PROTOCOLS.get(protocol, protocol)


def of_gate(
    record: Mapping[str, Any], assignment: Mapping[str, Any]
) -> Connection | None:
    """An observation names neither the port's own address, nor any answer."""
    peer, protocol = record["peer_address"], record["transport"]
    own = [a for a in assignment["ip_addresses"] if (":" in a) == (":" in peer)]
    # These do not tell who connected. A delivery has the direction of its message.
    is_vague = record["action"] == "deliver" or record["violation"] == "unseen"
    if not own or is_vague or record.get("lost"):
        return None
    client, server = (peer, own[0]) if record["direction"] == "in" else (own[0], peer)
    ends = _ends(
        (client, _ECHO_REQUESTS[0]), (server, record["port"]), protocol, saw_syn=True
    )
    # A request only shows that its connection is still in use.
    is_request = record["protocol"] is not None
    audited = all(rules.get("mode") == "audit" for rules in assignment["rules"])
    passed = is_request or audited or not record["violation"]
    return (ends, passed, 0 if is_request else record["count"]) if ends else None


def _ends(
    client: tuple[str, int], server: tuple[str, int], protocol: str, saw_syn: bool
) -> PlainEnds | None:
    """None for the network's own chatter. ICMP has its type as the client's port."""
    if protocol == "icmp":
        is_ping = client[1] in _ECHO_REQUESTS
        return (client[0], server[0], protocol, None) if is_ping else None
    if protocol in ("", _IGMP) or (protocol == "udp" and server[1] in ANY_DHCP_PORT):
        return None
    # The first packet that the engine saw may have been the server's.
    if not saw_syn and looks_like_a_reply(client[1], server[1]):
        client, server = server, client
    return client[0], server[0], protocol, server[1] or None
