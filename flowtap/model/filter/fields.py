"""The fields of the flow syntax: how each is written, matched and mirrored."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.filter import notation
from flowtap.model.filter.notation import Notation, Number

IPV4, ARP, RARP, IPV6 = 0x0800, 0x0806, 0x8035, 0x86DD
VLAN_TYPES = (0x8100, 0x88A8)
ICMP, TCP, UDP, IPV6_FRAGMENT, ICMPV6, SCTP = 1, 6, 17, 44, 58, 132
SOLICITATION, ADVERTISEMENT = 135, 136

# The headers that hold fields, by the number that announces each.
NETWORK_HEADERS = {IPV4: "ipv4", IPV6: "ipv6", ARP: "arp", RARP: "arp"}
TRANSPORT_HEADERS = {
    IPV4: {ICMP: "icmp", TCP: "tcp", UDP: "udp", SCTP: "sctp"},
    IPV6: {TCP: "tcp", UDP: "udp", ICMPV6: "icmpv6", SCTP: "sctp"},
}

# Requests and their replies. No ICMP type here is assigned in the other family,
# so one table serves a filter that covers both.
ICMP_PAIRS = (
    *((8, 0), (10, 9), (13, 14), (15, 16), (17, 18)),
    *((128, 129), (130, 131), (133, 134), (135, 136), (139, 140)),
)
ARP_PAIRS = ((1, 2), (3, 4), (8, 9))


@dataclass(frozen=True)
class Field:
    name: str
    notation: Notation
    openflow: Mapping[str, str]
    """Its OpenFlow field in each header that has it. These are its prerequisites."""
    mirror: str | None
    """The field that holds its value in a reply; None if it says nothing of one."""
    icmp_types: tuple[int, ...] = ()
    """The neighbour discovery messages that carry it."""

    @property
    def layer(self) -> int:
        if "eth" in self.openflow:
            return 2
        return 3 if self.openflow.keys() & NETWORK_HEADERS.values() else 4


def _ip(name: str) -> dict[str, str]:
    return {"ipv4": name, "ipv6": name}


def _address(end: str, arp: str) -> dict[str, str]:
    return {"ipv4": f"ipv4_{end}", "ipv6": f"ipv6_{end}", "arp": arp}


def _port(end: str) -> dict[str, str]:
    return {header: f"{header}_{end}" for header in ("tcp", "udp", "sctp")}


def _icmp(part: str) -> dict[str, str]:
    return {"icmp": f"icmpv4_{part}", "icmpv6": f"icmpv6_{part}"}


_ETHER_TYPE = Number(
    16,
    names={"IPv4": IPV4, "IP": IPV4, "IPv6": IPV6, "ARP": ARP, "RARP": RARP}
    | {"MPLS": 0x8847, "MPLSM": 0x8848, "LLDP": 0x88CC},
    # Smaller numbers are lengths, all of which the switch reads as this one.
    lowest=0x05FF,
    form="#06x",
)
PROTOCOL = Number(
    8,
    names={"ICMP": ICMP, "IGMP": 2, "TCP": TCP, "UDP": UDP, "GRE": 47, "ESP": 50}
    | {"AH": 51, "ICMPv6": ICMPV6, "ICMP6": ICMPV6, "IPv6-ICMP": ICMPV6}
    | {"OSPF": 89, "VRRP": 112, "SCTP": SCTP},
)
ARP_OPCODE = Number(8, names={"request": 1, "reply": 2})
_BYTE = Number(8)
_HASH = Number(8, maskable=True)
_PORT = Number(16, maskable=True)
_LABEL = Number(20, maskable=True)
_TCI = notation.VlanTci(16, maskable=True)
_MAC = notation.Mac()
_IP = notation.Address(ipv4=True)
_IP6 = notation.Address(ipv4=False)
_ND = (SOLICITATION, ADVERTISEMENT)

# In the order of a canonical filter, which is that of the paper's Figure 2.
_TABLE = (
    Field("dl_vlan", notation.VlanId(), {"eth": "vlan_tci"}, "dl_vlan"),
    Field("dl_vlan_pcp", notation.VlanPriority(3), {"eth": "vlan_tci"}, None),
    Field("dl_src", _MAC, {"eth": "eth_src"}, "dl_dst"),
    Field("dl_dst", _MAC, {"eth": "eth_dst"}, "dl_src"),
    Field("dl_type", _ETHER_TYPE, {"eth": "eth_type"}, "dl_type"),
    Field("nw_src", _IP, _address("src", "arp_spa"), "nw_dst"),
    Field("nw_dst", _IP, _address("dst", "arp_tpa"), "nw_src"),
    Field("nw_proto", PROTOCOL, _ip("ip_proto") | {"arp": "arp_op"}, "nw_proto"),
    Field("nw_tos", notation.TypeOfService(), _ip("ip_dscp"), None),
    Field("nw_ecn", Number(2), _ip("ip_ecn"), None),
    Field("nw_ttl", _BYTE, _ip("nw_ttl"), None),
    Field("tp_src", _PORT, _port("src"), "tp_dst"),
    Field("tp_dst", _PORT, _port("dst"), "tp_src"),
    Field("icmp_type", _BYTE, _icmp("type"), "icmp_type"),
    Field("icmp_code", _BYTE, _icmp("code"), "icmp_code"),
    Field("vlan_tci", _TCI, {"eth": "vlan_tci"}, "vlan_tci"),
    Field("ip_frag", notation.Fragment(), _ip("ip_frag"), None),
    Field("arp_sha", _MAC, {"arp": "arp_sha"}, "arp_tha"),
    Field("arp_tha", _MAC, {"arp": "arp_tha"}, "arp_sha"),
    Field("ipv6_src", _IP6, {"ipv6": "ipv6_src"}, "ipv6_dst"),
    Field("ipv6_dst", _IP6, {"ipv6": "ipv6_dst"}, "ipv6_src"),
    Field("ipv6_label", _LABEL, {"ipv6": "ipv6_flabel"}, None),
    Field("nd_target", _IP6, {"icmpv6": "ipv6_nd_target"}, "nd_target", _ND),
    Field("nd_sll", _MAC, {"icmpv6": "ipv6_nd_sll"}, None, (SOLICITATION,)),
    Field("nd_tll", _MAC, {"icmpv6": "ipv6_nd_tll"}, None, (ADVERTISEMENT,)),
    Field("tcp_flags", notation.TcpFlags(), {"tcp": "tcp_flags_nxm"}, None),
    Field("addr_hash", _HASH, _ip("addr_hash"), "addr_hash"),
    Field("conn_hash", _HASH, _ip("conn_hash"), "conn_hash"),
)
FIELDS = {field.name: field for field in _TABLE}

# nw_src and nw_dst take both families, and go by these names if they hold only IPv6.
IPV6_NAMES = {"nw_src": "ipv6_src", "nw_dst": "ipv6_dst"}

_BY_WIDTH = {
    2: "ip_ecn ip_frag",
    6: "ip_dscp",
    8: "ip_proto nw_ttl icmpv4_type icmpv4_code icmpv6_type icmpv6_code "
    "addr_hash conn_hash",
    12: "tcp_flags_nxm",
    16: "eth_type vlan_tci arp_op tcp_src tcp_dst udp_src udp_dst sctp_src sctp_dst",
    20: "ipv6_flabel",
    32: "ipv4_src ipv4_dst arp_spa arp_tpa",
    48: "eth_src eth_dst arp_sha arp_tha ipv6_nd_sll ipv6_nd_tll",
    128: "ipv6_src ipv6_dst ipv6_nd_target",
}
WIDTHS = {name: bits for bits, names in _BY_WIDTH.items() for name in names.split()}


def openflow_fields(layer: int) -> frozenset[str]:
    return frozenset(
        name for f in _TABLE if f.layer == layer for name in f.openflow.values()
    )


@dataclass(frozen=True)
class Alias:
    """Another of ovs-ofctl's names for a field."""

    field: str
    implies: str = ""
    """A shorthand."""
    notation: Notation | None = None


ALIASES = {
    "eth_src": Alias("dl_src"),
    "eth_dst": Alias("dl_dst"),
    "eth_type": Alias("dl_type"),
    "vlan_pcp": Alias("dl_vlan_pcp"),
    "ip_src": Alias("nw_src"),
    "ip_dst": Alias("nw_dst"),
    "ip_proto": Alias("nw_proto"),
    "ip_dscp": Alias("nw_tos", notation=notation.TypeOfService.dscp),
    "ip_ecn": Alias("nw_ecn"),
    "nw_frag": Alias("ip_frag"),
    "tcp_src": Alias("tp_src", "tcp"),
    "tcp_dst": Alias("tp_dst", "tcp"),
    "udp_src": Alias("tp_src", "udp"),
    "udp_dst": Alias("tp_dst", "udp"),
    "sctp_src": Alias("tp_src", "sctp"),
    "sctp_dst": Alias("tp_dst", "sctp"),
    "icmpv6_type": Alias("icmp_type", "icmp6"),
    "icmpv6_code": Alias("icmp_code", "icmp6"),
    "arp_spa": Alias("nw_src", "arp"),
    "arp_tpa": Alias("nw_dst", "arp"),
    "arp_op": Alias("nw_proto", "arp", ARP_OPCODE),
}

# Each stands for Ethernet types and a protocol. ovs-ofctl's tcp, udp and sctp are
# IPv4 only; here they name no family, or IPv6 would be a way around a contract.
SHORTHANDS: dict[str, tuple[tuple[int, ...], int | None]] = {
    "ip": ((IPV4,), None),
    "ipv4": ((IPV4,), None),
    "ipv6": ((IPV6,), None),
    "ip6": ((IPV6,), None),
    "arp": ((ARP,), None),
    "rarp": ((RARP,), None),
    "mpls": ((0x8847,), None),
    "mplsm": ((0x8848,), None),
    "icmp": ((IPV4,), ICMP),
    "icmp6": ((IPV6,), ICMPV6),
    "icmpv6": ((IPV6,), ICMPV6),
    "tcp": ((IPV4, IPV6), TCP),
    "udp": ((IPV4, IPV6), UDP),
    "sctp": ((IPV4, IPV6), SCTP),
    "tcp6": ((IPV6,), TCP),
    "udp6": ((IPV6,), UDP),
    "sctp6": ((IPV6,), SCTP),
}

# The paper's fields that are not in the packet, and what to use instead.
SWITCH_STATE = {
    "in_port": "use the contract's source port and direction",
    "table": "use the contract's order to say where it applies",
    "metadata": "match on header fields such as nw_src or tp_dst",
    "tun_id": "choose the network by the contract's source port",
    "tun_src": "use nw_src or dl_src for the sender",
    "tun_dst": "use nw_dst or dl_dst for the recipient",
    "reg": "match on header fields such as nw_src or tp_dst",
}
