"""Make, set up and remove network devices, through netlink."""

import contextlib
import errno
from collections.abc import Iterator

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.rtnl.ifinfmsg import IFF_NOARP, IFF_PROMISC, IFF_UP

from flowtap.monitor.errors import MonitorError

_NO_IPV6_ADDRESS = {
    "attrs": [("AF_INET6", {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]})]
}


@contextlib.contextmanager
def _netlink(
    aim: str, network: str | None = None, harmless: tuple[int, ...] = ()
) -> Iterator[IPRoute]:
    """``network`` is the path of a network namespace, and None is our own."""
    with IPRoute(netns=network, flags=0) as netlink:
        try:
            yield netlink
        except NetlinkError as error:
            if error.code not in harmless:
                raise MonitorError(f"cannot {aim}: {error.args[1]}") from None


def listen(name: str) -> None:
    """Bring it up, and have it take frames for any address."""
    flags = IFF_UP | IFF_PROMISC
    with _netlink(f"bring {name} up") as netlink:
        netlink.link("set", ifname=name, flags=flags, mask=flags)


def add_pair(near: str, far: str, mtu: int, network: str | None) -> None:
    """A veth pair, whose far end is in that namespace."""
    peer = {"ifname": far, "mtu": mtu} | ({"net_ns_fd": network} if network else {})
    with _netlink(f"make the veth pair {near}") as netlink:
        netlink.link("add", ifname=near, mtu=mtu, kind="veth", peer=peer)


def bring_up_silent(name: str, network: str | None) -> None:
    """It gets no address, and so sends nothing of its own."""
    no_ipv6 = (errno.EAFNOSUPPORT,)
    with _netlink(f"keep IPv6 off {name}", network, no_ipv6) as netlink:
        netlink.link("set", ifname=name, af_spec=_NO_IPV6_ADDRESS)
    flags = IFF_UP | IFF_NOARP
    with _netlink(f"bring {name} up", network) as netlink:
        netlink.link("set", ifname=name, flags=flags, mask=flags)


def remove_filters(name: str, network: str | None) -> None:
    has_none = errno.EINVAL, errno.ENOENT
    with _netlink(f"remove the filters of {name}", network, has_none) as netlink:
        for index in netlink.link_lookup(ifname=name):
            netlink.tc("del", "clsact", index)


def remove(name: str) -> None:
    """It may be going already, with its other end's namespace."""
    with _netlink(f"remove {name}", harmless=(errno.ENODEV,)) as netlink:
        netlink.link("del", ifname=name)
