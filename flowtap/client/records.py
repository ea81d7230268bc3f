"""The fields that the records of all logs have in common."""

#: The address and the port, as Zeek, Suricata and the alerts call them.
SOURCE = ("id.orig_h", "src_ip"), ("id.orig_p", "src_port")
DESTINATION = ("id.resp_h", "dest_ip", "dst_ip"), ("id.resp_p", "dest_port", "dst_port")
#: Those that a summary leaves out.
COMMON = {
    *("ts", "timestamp", "_path", "project_id", "port_id", "vlan", "community_id"),
    *(name for names in (*SOURCE, *DESTINATION) for name in names),
}
