"""The configuration that the daemon lays over the operator's suricata.yaml."""

from typing import Any

from flowtap.model.monitor import LEASES_TYPE
from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.engines.base import Site
from flowtap.monitor.host.steering import Lanes

LOG = "eve"
SOCKET = "command.socket"
TUNNELS = "tun"
RESETS = "rst"
# Suricata demands a ring with more frames than its max-pending-packets.
_LEAST_FRAMES = 1025

_RECORDS = [
    {"alert": {"tagged-packets": "yes"}},
    {"anomaly": {"enabled": "yes"}},
    *({kind: {"extended": "yes"}} for kind in ("http", "tls", "smtp", "dhcp")),
    *("dns", "files", "flow", "ftp", "http2", "ssh", "quic", "mqtt", "smb", "nfs"),
    *("rdp", "rfb", "sip", "snmp", "tftp", "ike", "krb5", "dcerpc", "bittorrent-dht"),
]

# What Suricata does when it cannot follow a stream. Inline its defaults are to drop,
# and it does not see the options and windows that the gate offers the ends.
_EXCEPTIONS = (
    *("exception-policy", "app-layer.error-policy", "stream.midstream-policy"),
    *(f"{part}.memcap-policy" for part in ("defrag", "flow", "stream")),
    "stream.reassembly.memcap-policy",
)
_INLINE = {
    **dict.fromkeys(_EXCEPTIONS, "ignore"),
    "stream.drop-invalid": "no",
    "stream.reassembly.urgent.oob-limit-policy": "gap",
    # Otherwise Suricata waits for an acknowledgement, which a denied request never
    # gets.
    "stream.inline": "yes",
    # Beyond a depth, a connection's later requests would go unread.
    "stream.reassembly.depth": 0,
    # As a "router" it would send resets through the member's own network.
    "host-mode": "sniffer-only",
}


def _untunnelled(ip: int, v4: str, v6: str) -> list[str]:
    """Matches for IP that carries no tunnel, with its header at that bit offset."""
    plain = "{ 6, 17, 50, 58, 112, 132 }"
    return [
        f"{v4} @nh,{ip + 72},8 != {{ 4, 41, 47 }}",
        f"{v6} @nh,{ip + 48},8 {plain}",
        f"{v6} @nh,{ip + 48},8 {{ 0, 44, 60 }} @nh,{ip + 320},8 {plain}",
    ]


# Suricata gives the packets in a GRE or IP tunnel whatever VLAN their sender wrote
# there. These get a lane of their own, whose name then marks their records.
_ROUTES = [
    *(
        (match, "data")
        for match in (
            *_untunnelled(0, "vlan type ip", "vlan type ip6"),
            "vlan type arp",
            # They must not be overtaken by the connections that they allow.
            f"vlan type {LEASES_TYPE:#x}",
            *_untunnelled(
                32,
                "vlan type 8021q @nh,16,16 0x0800",
                "vlan type 8021q @nh,16,16 0x86dd",
            ),
        )
    ),
    ("", TUNNELS),
]


def lanes(site: Site, holds: bool) -> Lanes:
    if not site.tagged:
        return Lanes()
    if not holds:
        return Lanes(_ROUTES)
    # Probes cross the same pair the other way, so they have a buffer to themselves.
    return Lanes(_ROUTES, probes="out", exits=["tout"], held=[RESETS], returns=True)


def overlay(site: Site, holds: bool) -> dict[str, Any]:
    """A key with dots replaces one setting; any other, its whole section."""
    eve = {
        "enabled": "yes",
        "filetype": "regular",
        "filename": f"{LOG}.log",
        "community-id": "yes",
        "ethernet": "yes",
        "types": _RECORDS,
    }
    settings = {
        "include": site.options.suricata_config,
        "runmode": "workers",
        "af-packet": _captures(site, holds),
        "default-packet-size": site.mtu + 32,
        "outputs": [{"eve-log": eve}],
        "stats": {"enabled": "no"},
        "logging": {"outputs": [{"console": {"enabled": "yes"}}]},
        # A socket's path may have 107 characters, which the directory's may exceed.
        "unix-command": {"enabled": "yes", "filename": f"/proc/self/cwd/{SOCKET}"},
        "rule-files": list(site.options.suricata_rules),
        "vlan.use-for-tracking": "true",
        "livedev.use-for-tracking": "true",
        # A member takes over connections that others have seen begin.
        "stream.midstream": "true",
        # Copies are made before an offloaded checksum is filled in.
        "stream.checksum-validation": "yes" if site.inline else "no",
    }
    if site.tagged:
        for tunnel in ("vxlan", "geneve", "teredo"):
            settings[f"decoder.{tunnel}.enabled"] = "false"
    return settings | _INLINE if site.inline else settings


def buffer_frames(site: Site) -> int:
    wanted = site.options.buffer_mb * MEGABYTE // (site.mtu + 128)
    return int(max(wanted, _LEAST_FRAMES * site.options.suricata_threads))


def _captures(site: Site, holds: bool) -> list[dict[str, Any]]:
    threads = site.options.suricata_threads
    frames = buffer_frames(site) // threads
    peers = {"data": "out", "out": "data", TUNNELS: "tout", "tout": TUNNELS}
    captures = []
    names = [lane for lane in lanes(site, holds).names if lane != RESETS]
    for number, lane in enumerate(names, 1):
        capture = {
            "interface": site.device(lane),
            "threads": threads if lane in ("data", "out") else 1,
            # Without isolation, both berths draw from one set of ids.
            "cluster-id": number + 100 * site.wiring.berth,
            "cluster-type": "cluster_flow",
            # The kernel would reassemble across tags.
            "defrag": "no",
            "use-mmap": "yes",
            "tpacket-v3": "no",
            "ring-size": frames if lane in ("data", TUNNELS) else _LEAST_FRAMES,
            "checksum-checks": "yes" if site.inline else "no",
        }
        if holds:
            capture |= {"copy-mode": "ips", "copy-iface": site.device(peers[lane])}
        captures.append(capture)
    return captures
