"""Advice for filters that are written in the manner of other tools."""

_NAMES = {
    "nw_src": "src source src_ip ipv4_src source_ip saddr",
    "nw_dst": "dst dest destination dst_ip ipv4_dst dest_ip destination_ip daddr",
    "tp_src": "sport src_port source_port",
    "tp_dst": "port dport dst_port dest_port destination_port",
    "dl_src": "src_mac source_mac",
    "dl_dst": "dst_mac dest_mac destination_mac",
    "dl_vlan": "vlan_id vlan_vid",
    "dl_type": "ethertype ether_type",
}
_ADVICE = {
    **{
        names: f"unknown field; did you mean '{field}'?"
        for field, names in _NAMES.items()
    },
    "priority cookie duration n_packets n_bytes idle_age hard_age idle_timeout "
    "hard_timeout action actions": (
        "this belongs to an OpenFlow rule, not to its match; leave it out"
    ),
    "ct_state ct_zone ct_mark ct_label pkt_mark conj_id": (
        "this is switch state, not packet content; match on header fields instead"
    ),
}
_BY_NAME = {name: text for names, text in _ADVICE.items() for name in names.split()}
_TCPDUMP = {"host", "net", "port", "portrange", "src", "dst"}


def advise(name: str) -> str | None:
    """What to say of a term's unknown name, in lower case, if it is a known habit."""
    words = name.split()
    if words[0] == "not":
        return "there is no negation; to leave traffic out, use the contract's exclude"
    if "or" in words:
        return "there is no 'or'; write a set, as in nw_proto = {TCP, UDP}"
    if words[1:] and not _TCPDUMP.isdisjoint(words):
        return "tcpdump's syntax does not work here; write, say, tcp; tp_dst = 80"
    return _BY_NAME.get(name)
