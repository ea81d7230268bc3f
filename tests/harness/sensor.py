"""A sensor outside the cloud, on the wire that joins the lab's nodes."""

import contextlib
import json
import subprocess
import uuid

from scapy.contrib.erspan import ERSPAN_II
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import GRE, Ether
from scapy.layers.vxlan import VXLAN

from flowtap.lab import remote
from flowtap.lab.fabric import UNDERLAY
from tests.harness.guest import Guest

KINDS = ("vxlan", "gre", "erspan")
#: In the lab's ``export_networks``. Nobody has the second.
ADDRESS, VACANT = "198.19.0.200", "198.19.0.201"

_ENGINES = {
    "suricata": ["suricata", "-i", "eth0", "--runmode", "single", "-l", "."],
    "zeek": ["zeek", "-i", "eth0", "LogAscii::use_json=T"],
}


class Sensor(Guest):
    def __init__(self, lab):
        host = lab.create_outside_host(uuid.uuid4().hex[:6], f"{ADDRESS}/24")
        lab.fabric.attach(f"host-{host.pid}", UNDERLAY)
        mac = host.check(["cat", "/sys/class/net/eth0/address"]).strip()
        super().__init__(host, "sensor", mac, [ADDRESS], lab.options.mtu)
        if remote.is_used_by(lab.files):
            # The agents are outside the QEMU guest, where no answer to ARP arrives.
            neighbour = f"{ADDRESS} lladdr {mac} dev {UNDERLAY} nud permanent"
            for node in lab.nodes():
                node.configure(f"ip neighbour replace {neighbour}")

    def close(self):
        super().close()
        self.vm.destroy()

    def exported(self, frame):
        """The kind, key and content of each packet that holds this frame's payload."""
        found = (packet for packet in list(self.received) if frame[14:64] in packet)
        # The wire floods some of what the nodes send each other.
        return [_unwrap(packet) for packet in found if Ether(packet).dst == self.mac]

    @contextlib.contextmanager
    def running(self, engine, home):
        """Gives a function for the path and size of each HTTP response in its log."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {"ZEEK_DNS_FAKE": "1"}
        with self.vm.popen(_ENGINES[engine], cwd=home, env=env, **quiet) as process:
            try:
                yield lambda: set(_responses(home))
            finally:
                process.kill()


def _responses(home):
    for log in (*home.glob("eve.json"), *home.glob("http.log")):
        for record in map(json.loads, log.read_text().split("\n")[:-1]):
            if record.get("event_type") == "http":
                yield record["http"].get("url"), record["http"].get("length")
            elif "uri" in record:
                yield record["uri"], record["response_body_len"]


def _unwrap(data):
    packet = Ether(data)[IP].payload
    if isinstance(packet, UDP):
        assert packet.dport == 4789
        return "vxlan", packet[VXLAN].vni, data[50:]
    if packet[GRE].proto == 0x88BE:
        return "erspan", ERSPAN_II(data[42:]).session_id, data[50:]
    return "gre", packet[GRE].key, data[42:]


def wrap(kind, key, frame):
    """What follows the IP header in a packet of this kind."""
    header = {
        "vxlan": UDP(sport=50000, dport=4789) / VXLAN(flags=8, vni=key),
        "gre": GRE(key_present=1, key=key, proto=0x6558),
        "erspan": GRE(seqnum_present=1, proto=0x88BE) / ERSPAN_II(session_id=key),
    }[kind]
    return header / frame
