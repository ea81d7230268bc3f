"""A node whose ovs-vswitchd and datapath are in the lab's QEMU guest."""

import json
import sys
from collections.abc import Sequence

from flowtap.lab import layout, remote, remote_switch
from flowtap.lab.fabric import UNDERLAY, no_offloads
from flowtap.lab.host import Argv
from flowtap.lab.node import Node
from flowtap.lab.processes import wait_for


class RemoteNode(Node):
    pause_signal = remote_switch.PAUSE

    def build(self) -> None:
        super().build()
        self._prepare_database()
        link, end = remote.SEGMENT, self._end(remote.SEGMENT)
        self._fabric.cable(end, self, link, remote.MTU)
        self._fabric.attach(end, link)
        self.configure(
            no_offloads(link),
            f"ip address add {remote.outer_address(self.number)}/24 dev {link}",
            f"ip link set {link} up",
            # The DHCP and L3 agents only check that there is a device of this name.
            "ip link add br-int type bridge",
        )
        inner = f"{remote.inner_address(self.number)}/24"
        commands = [
            f"mkdir /run/{self.host}",
            f"ip netns add {self.host}",
            f"ip link add {link} link eth0 netns {self.host} up type macvlan",
            f"ip -n {self.host} address add {inner} dev {link}",
        ]
        with self.network():
            remote.check(["sh", "-ec", "\n".join(commands)])
        self.spawn(
            self._program("remote_wires"), self._files.log("wires", self.number), {}
        )

    def _program(self, module: str) -> Argv:
        return [sys.executable, "-m", f"flowtap.lab.{module}", str(self.number)]

    def _prepare_database(self) -> None:
        address = remote.outer_address(self.number)
        target = f"ptcp:{remote_switch.OVSDB_PORT}:{address}"
        # An emulated switch can be slow to answer, and its chores cost dearly.
        manager = {"target": target, "inactivity_probe": 0}
        pauses = [["stats-update-interval", "60000"], ["max-revalidator", "2000"]]
        root = {"manager_options": ["named-uuid", "m"], "other_config": ["map", pauses]}
        transaction = [
            "Open_vSwitch",
            {"op": "insert", "table": "Manager", "row": manager, "uuid-name": "m"},
            {"op": "insert", "table": "Open_vSwitch", "row": root},
        ]
        self.check(["ovsdb-tool", "transact", json.dumps(transaction)])

    def switch_command(self) -> Argv:
        return self._program("remote_switch")

    def check_at_datapath(self, argv: Sequence[str]) -> str:
        with self.network():
            return remote.check(remote.on_node(self.number, argv))

    def prepare_switch(self) -> None:
        def has_twins() -> bool:
            listing = self.check_at_datapath(["ip", "-brief", "link"])
            return all(name in listing for name in (UNDERLAY, *layout.PHYSNETS))

        wait_for(f"{self.host}'s links to reach the QEMU guest", has_twins)
        # The agent wants to find its address outside too, where no packet arrives.
        super().prepare_switch()
        self.check_at_datapath(
            ["ip", "address", "replace", f"{self.address}/24", "dev", UNDERLAY]
        )
