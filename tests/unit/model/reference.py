"""A plain matcher and generators for it, sharing no code with the model.

A frame is a dict of the headers that it has, under the flow syntax's names. A
filter is a dict of field to a list of (text, predicate), of which one must hold.
"""

import ipaddress

from hypothesis import strategies as st

IPV4, ARP, IPV6, LLDP = 0x0800, 0x0806, 0x86DD, 0x88CC
MACS = ["fa:16:3e:00:00:01", "fa:16:3e:00:00:02", "01:00:5e:00:00:01"]
V4 = ["10.0.0.1", "10.0.0.6", "10.0.1.1", "192.168.0.1"]
V6 = ["fd00::1", "fd00::6", "2001:db8::1"]
PORTS = [0, 53, 80, 81, 443, 7999, 8000, 8099, 8100, 65535]
NUMBERS = {
    "dl_vlan_pcp": [0, 3, 7],
    "nw_ecn": [0, 1, 3],
    "nw_ttl": [1, 2, 4],
    "tp_src": PORTS,
    "tp_dst": PORTS,
    "icmp_code": [0, 0, 1],
    "ipv6_label": [0, 5, 0xFFFFF],
    "addr_hash": [0, 15, 16, 255],
    "conn_hash": [0, 15, 16, 255],
}
ICMP_TYPES = [0, 3, 8, 128, 129, 135, 136]
FLAGS = [0x02, 0x12, 0x10, 0x04]


def mac(text):
    return int(text.replace(":", ""), 16)


def equal(text, *values):
    return text, lambda value: value in values


def masked(text, bits, mask):
    return text, lambda value: value & mask == bits


def between(text, low, high):
    return text, lambda value: low <= value <= high


def numbers(pool):
    pool = sorted(set(pool))
    return [
        *(equal(form.format(n), n) for n in pool for form in ("{}", "{:#x}")),
        *(between(f"{a} - {b}", a, b) for a in pool for b in pool if a < b),
    ]


def networks(*texts):
    return [
        (text, lambda a, text=text: a in ipaddress.ip_network(text, strict=False))
        for text in texts
    ]


_MACS = [
    *(equal(text, mac(text)) for text in MACS),
    masked("01:00:00:00:00:00/01:00:00:00:00:00", 1 << 40, 1 << 40),
    masked("fa-16-3e-0-0-0/ff:ff:ff:00:00:00", 0xFA163E << 24, 0xFFFFFF << 24),
]
_V6 = networks(*V6, "fd00::/8", "::/0", "fd00::5/126")
_IP = [
    *networks(*V4, "0.0.0.0/0", "10.0.0.9/24", "10.0.0.0/255.255.0.0", "fd00::/8"),
    ("10.0.0.1-10.0.0.14", lambda a: str(a) in V4[:2]),
    ("10.0.0.1/255.255.0.255", lambda a: str(a) in ("10.0.0.1", "10.0.1.1")),
]
ITEMS = {name: numbers(pool) for name, pool in NUMBERS.items()} | {
    "dl_vlan": [equal("5", 5), between("4-9", 4, 9), equal("none", None)],
    "vlan_tci": [
        equal("0", 0),
        equal("0x7005", 0x7005),
        masked("0x1000/0x1000", 0x1000, 0x1000),
        masked("0x6000/0xe000", 0x6000, 0xE000),
    ],
    "dl_type": [equal("IP", IPV4), equal("0x86dd", IPV6), equal("35020", LLDP)],
    "nw_proto": [
        equal("tcp", 6),
        equal("17", 17),
        equal("SCTP", 132),
        equal("1", 1),
        equal("icmpv6", 58),
        equal("gre", 47),
    ],
    "nw_tos": [equal("0", 0), equal("184", 184), between("1-9", 1, 9)],
    "icmp_type": [*(equal(str(n), n) for n in ICMP_TYPES), between("0-8", 0, 8)],
    "ip_frag": [
        *(equal(name, name) for name in ("no", "first", "later")),
        equal("yes", "first", "later"),
        equal("not_later", "no", "first"),
    ],
    "tcp_flags": [
        masked("+syn", 2, 2),
        masked("+syn -ack", 2, 0x12),
        equal("syn|ack", 0x12),
        masked("0x10/0x810", 0x10, 0x810),
    ],
    **dict.fromkeys(["nw_src", "nw_dst"], _IP),
    **dict.fromkeys(["ipv6_src", "ipv6_dst", "nd_target"], _V6),
    **dict.fromkeys(
        ["dl_src", "dl_dst", "arp_sha", "arp_tha", "nd_sll", "nd_tll"], _MACS
    ),
}
ITEMS["tp_dst"] = [*ITEMS["tp_dst"], masked("1/1", 1, 1), masked("0/0xff00", 0, 0xFF00)]
_ARP_ITEMS = ITEMS | {"nw_proto": [equal("1", 1), equal("2", 2)]}

_ETHERNET = ["dl_src", "dl_dst", "dl_vlan", "dl_vlan_pcp", "vlan_tci"]
_NETWORK = ["dl_type", "nw_src", "nw_dst", "nw_proto", "nw_tos", "nw_ecn", "nw_ttl"]
_THEMES = [
    [*_ETHERNET, "dl_type"],
    [*_NETWORK, "ip_frag", "addr_hash", "conn_hash", "dl_vlan"],
    ["ipv6_src", "ipv6_dst", "ipv6_label", "nw_src", "nw_proto", "tp_dst"],
    ["tp_src", "tp_dst", "tcp_flags", "nw_proto", "nw_dst", "ip_frag", "dl_src"],
    ["icmp_type", "icmp_code", "nw_proto", "nw_src", "dl_type"],
    ["nd_target", "nd_sll", "nd_tll", "icmp_type", "icmp_code"],
    ["arp_sha", "arp_tha", "nw_src", "nw_dst", "nw_proto"],
    sorted(ITEMS.keys() - {"arp_sha", "arp_tha"}),
]


@st.composite
def filters(draw):
    theme = draw(st.sampled_from(_THEMES))
    names = draw(st.lists(st.sampled_from(theme), min_size=1, max_size=3, unique=True))
    arp = "arp_sha" in theme
    items = _ARP_ITEMS if arp else ITEMS
    terms = {
        name: draw(st.lists(st.sampled_from(items[name]), min_size=1, max_size=2))
        for name in names
    }
    if arp and (draw(st.booleans()) or not {"arp_sha", "arp_tha"} & terms.keys()):
        terms["dl_type"] = [equal("arp", ARP)]
    return terms


def spell(terms, rng):
    """One of the filter's many spellings."""
    written = []
    for name, items in rng.sample(list(terms.items()), len(terms)):
        texts = [text for text, _ in rng.sample(items, len(items))]
        value = texts[0] if len(texts) == 1 else "{" + ",".join(texts) + "}"
        term = name + rng.choice(["=", " = ", "\t=  "]) + value
        written.append(rng.choice([str.upper, str.lower])(term))
    return rng.choice([";", ", ", "\n", " ;\r\n"]).join(written) + rng.choice(["", ";"])


def frame(rng):
    f = {"dl_src": mac(rng.choice(MACS)), "dl_dst": mac(rng.choice(MACS))}
    f |= {"dl_vlan": None, "vlan_tci": 0}
    if rng.random() < 0.5:
        vlan, priority = rng.choice([0, 5, 9]), rng.choice(NUMBERS["dl_vlan_pcp"])
        f |= {"dl_vlan": vlan, "dl_vlan_pcp": priority}
        f["vlan_tci"] = priority << 13 | 0x1000 | vlan

    def pick(*names):
        f.update({name: rng.choice(NUMBERS[name]) for name in names})

    f["dl_type"] = kind = rng.choice([IPV4] * 4 + [IPV6] * 6 + [ARP, ARP, LLDP])
    if kind == LLDP:
        return f
    for end in ("src", "dst"):
        f[f"nw_{end}"] = ipaddress.ip_address(rng.choice(V6 if kind == IPV6 else V4))
        if kind == IPV6:
            f[f"ipv6_{end}"] = f[f"nw_{end}"]
    if kind == ARP:
        f |= {name: mac(rng.choice(MACS)) for name in ("arp_sha", "arp_tha")}
        return f | {"nw_proto": rng.choice([1, 2])}
    icmp = 58 if kind == IPV6 else 1
    f["nw_proto"] = protocol = rng.choice([6, 6, 17, 132, 47, icmp, icmp, icmp])
    f["nw_tos"] = rng.choice([0, 8, 184])
    f["ip_frag"] = rng.choice(["no"] * 6 + ["first", "later"])
    pick("nw_ecn", "nw_ttl", "addr_hash", "conn_hash")
    if kind == IPV6:
        pick("ipv6_label")
    if f["ip_frag"] == "later":
        return f
    if protocol in (6, 17, 132):
        pick("tp_src", "tp_dst")
    if protocol == 6:
        f["tcp_flags"] = rng.choice(FLAGS)
    if protocol == icmp:
        f["icmp_type"] = rng.choice(ICMP_TYPES + [135, 136] * 3)
        pick("icmp_code")
        if kind == IPV6 and f["icmp_type"] in (135, 136) and not f["icmp_code"]:
            f["nd_target"] = ipaddress.ip_address(rng.choice(V6))
            f["nd_sll" if f["icmp_type"] == 135 else "nd_tll"] = mac(rng.choice(MACS))
    return f


def meets(terms, f):
    about_arp = terms.keys() & {"arp_sha", "arp_tha", "dl_type"}
    if f["dl_type"] == ARP and not about_arp and terms.keys() - set(_ETHERNET):
        return False
    return all(
        name in f
        and any(
            text == "none" if f[name] is None else test(f[name]) for text, test in items
        )
        for name, items in terms.items()
    )


def reply(f, rng):
    """What the recipient would send back, with its own choice of the rest."""
    r = dict(f)
    for a, b in [
        ("dl_src", "dl_dst"),
        ("nw_src", "nw_dst"),
        ("ipv6_src", "ipv6_dst"),
        ("tp_src", "tp_dst"),
        ("arp_sha", "arp_tha"),
    ]:
        if a in f:
            r[a], r[b] = f[b], f[a]
    if f["dl_type"] == ARP:
        r["nw_proto"] = 3 - f["nw_proto"]
    if "icmp_type" in f:
        answers = {8: 0, 0: 8, 128: 129, 129: 128, 135: 136, 136: 135}
        r["icmp_type"] = answers.get(f["icmp_type"], f["icmp_type"])
    for name in ("nd_sll", "nd_tll"):
        r.pop(name, None)
    if "nd_target" in f:
        r["nd_sll" if r["icmp_type"] == 135 else "nd_tll"] = mac(rng.choice(MACS))
    for name in f.keys() & {"nw_ttl", "nw_ecn", "ipv6_label", "dl_vlan_pcp"}:
        r[name] = rng.choice(NUMBERS[name])
    if "dl_vlan_pcp" in f:
        r["vlan_tci"] = r["dl_vlan_pcp"] << 13 | f["vlan_tci"] & 0x1FFF
    if "tcp_flags" in f:
        r["tcp_flags"] = rng.choice(FLAGS)
    return r


def openflow(f):
    """The frame under OpenFlow's names."""
    ip = "ipv6" if f["dl_type"] == IPV6 else "ipv4"
    transport = {6: "tcp", 17: "udp", 132: "sctp"}.get(f.get("nw_proto"))
    icmp = "icmpv6" if ip == "ipv6" else "icmpv4"
    names = {
        "dl_src": "eth_src",
        "dl_dst": "eth_dst",
        "dl_type": "eth_type",
        "nw_src": f"{ip}_src",
        "nw_dst": f"{ip}_dst",
        "nw_proto": "ip_proto",
        "nw_tos": "ip_dscp",
        "nw_ecn": "ip_ecn",
        "ipv6_label": "ipv6_flabel",
        "tp_src": f"{transport}_src",
        "tp_dst": f"{transport}_dst",
        "icmp_type": f"{icmp}_type",
        "icmp_code": f"{icmp}_code",
        **{name: f"ipv6_{name}" for name in ("nd_target", "nd_sll", "nd_tll")},
        "tcp_flags": "tcp_flags_nxm",
    }
    if f["dl_type"] == ARP:
        names |= {"nw_src": "arp_spa", "nw_dst": "arp_tpa", "nw_proto": "arp_op"}
    out = {names.get(name, name): value for name, value in f.items()}
    if "ip_frag" in out:
        out["ip_frag"] = {"no": 0, "first": 1, "later": 3}[out["ip_frag"]]
        out["ip_dscp"] >>= 2
    return {name: int(value) for name, value in out.items() if value is not None}


def hits(matches, fields):
    return any(
        all(name in fields and fields[name] & m == v for name, v, m in match)
        for match in matches
    )
