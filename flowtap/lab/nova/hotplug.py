"""Make the userspace switch notice that a VM's device has gone, as the kernel's would.

Run on a node as ``python -m flowtap.lab.nova.hotplug``. The switch then opens the next
device of that name by itself.
"""

import subprocess

from pyroute2 import IPRoute
from pyroute2.netlink.rtnl import RTMGRP_LINK

READY = "Watching for devices that go"


def main() -> None:
    with IPRoute() as netlink:
        netlink.bind(groups=RTMGRP_LINK)
        print(READY, flush=True)
        while True:
            for message in netlink.get():
                name = message.get_attr("IFLA_IFNAME")
                if message["event"] == "RTM_DELLINK" and name.startswith("tap"):
                    for kind in ("gone", '""'):
                        words = [
                            "--if-exists",
                            "set",
                            "Interface",
                            name,
                            f"type={kind}",
                        ]
                        subprocess.run(["ovs-vsctl", "--timeout=10", *words])


if __name__ == "__main__":
    main()
