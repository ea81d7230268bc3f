"""The cabling between the lab's hosts: physical switches and virtual NICs' wires."""

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.lab.host import Host

MANAGEMENT = "mgmt"
UNDERLAY = "underlay"
SEGMENTS = (MANAGEMENT, UNDERLAY, *layout.PHYSNETS)

# The fabric never limits a frame's size; the devices at its ends do.
_MTU = 65535


def no_offloads(device: str) -> str:
    """A command that makes frames look as on a wire: whole checksums, no merging."""
    return f"ethtool -K {device} tx off rx off tso off gso off gro off >/dev/null"


def splicing(one: str, other: str) -> list[str]:
    """Commands that send whatever arrives at either device out of the other."""
    commands = []
    for source, target in ((other, one), (one, other)):
        commands += [
            f"tc qdisc replace dev {source} ingress",
            f"tc filter replace dev {source} ingress prio 1 handle 800::800"
            " protocol all u32 match u32 0 0"
            f" action mirred egress redirect dev {target}",
        ]
    return commands


class Fabric(Host):
    """A host that holds one Linux bridge for each physical segment."""

    def __init__(self, files: layout.Layout) -> None:
        super().__init__(files, "fabric")

    def build(self) -> None:
        self.boot()
        self.configure(
            "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6",
            *(
                f"ip link add {segment} up type bridge mcast_snooping 0"
                for segment in SEGMENTS
            ),
            # A switch must not check or reassemble the packets that it carries.
            "for knob in /proc/sys/net/bridge/bridge-nf-call-*; do"
            " [ ! -e $knob ] || echo 0 > $knob; done",
        )

    def cable(self, end: str, host: Host, device: str, mtu: int) -> None:
        """Give ``host`` a new device, still down, whose other end is ``end`` here."""
        self.configure(
            f"ip link add {end} mtu {_MTU} up type veth"
            f" peer name {device} mtu {mtu} netns {host.pid}"
        )

    def remove(self, end: str) -> None:
        self.configure(f"[ ! -e /sys/class/net/{end} ] || ip link del {end}")

    def attach(self, end: str, segment: str) -> None:
        self.configure(f"ip link set {end} master {segment}")

    def detach(self, end: str) -> None:
        """Lose all frames silently: the host still sees a carrier."""
        self.configure(f"ip link set {end} nomaster")

    def splice(self, one: str, other: str) -> None:
        """Pass every frame between two ends, as a bridge would not.

        ``one`` gives up any earlier splice in the same instant.
        """
        self.configure(*splicing(one, other))

    def silence(self, end: str) -> None:
        """Undo what ``splice`` did for frames that arrive at this end."""
        self.configure(f"tc qdisc del dev {end} ingress")

    def block_udp(self, end: str, port: int) -> None:
        table = _table(end, port)
        self.check(
            [
                "nft",
                f"table {table} {{ chain forward {{"
                " type filter hook forward priority 0;"
                f' iifname "{end}" udp dport {port} drop;'
                f' oifname "{end}" udp dport {port} drop; }}; }}',
            ]
        )

    def unblock_udp(self, end: str, port: int) -> None:
        table = _table(end, port)
        self.check(["nft", f"add table {table}; delete table {table}"])


def _table(end: str, port: int) -> str:
    if port not in range(1, 65536):
        raise LabError(f"a UDP port is a number from 1 to 65535, not {port!r}")
    return f"bridge {end}-{port}"
