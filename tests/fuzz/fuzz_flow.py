"""Any text is a filter or is refused; a filter's canonical form is its own."""

import atheris
import fuzzing

with atheris.instrument_imports(include=["flowtap"]):
    from flowtap.model import flow
    from flowtap.model.filter.fields import FIELDS

SEEDS = [
    "nw_src = 0.0.0.0/0; nw_proto = TCP; tp_dst = 80",
    "tcp,tp_dst={80, 443, 8000-8099},tcp_flags=+syn-ack",
    "ipv6_src = fd00::/8\nicmp_type = 135; nd_target = fd00::1",
    "arp, arp_sha = fa:16:3e:00:00:00/ff:ff:ff:00:00:00, nw_dst = 10.0.0.1",
    "dl_vlan = 5; dl_vlan_pcp = 3; vlan_tci = 0x1000/0x1000; dl_type = 0x800",
    "udp6; ip_frag = later; nw_tos = 32; nw_ecn = 1; nw_ttl = 1-5",
    "nw_dst = 10.0.0.0/255.0.255.0; conn_hash = 0-15; in_port = 1",
]


def target(data):
    try:
        parsed = flow.parse(data.decode(errors="surrogateescape"))
    except flow.FlowError as refusal:
        assert str(refusal).encode()
        return
    assert str(flow.parse(str(parsed))) == str(parsed)
    parsed.mirrored()


if __name__ == "__main__":
    words = [*FIELDS, " = ", "; ", "{", "}", "0x", "::", "/", "tcp", "icmp6", "arp"]
    fuzzing.run(target, SEEDS, words)
