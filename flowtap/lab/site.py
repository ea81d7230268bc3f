"""An application in a lab: a VM for each of its parts, and a monitor to guard them."""

import contextlib
import shutil
from collections.abc import Mapping
from typing import Any

from flowtap.client.api import Client
from flowtap.lab import monitor, processes
from flowtap.lab.lab import Lab
from flowtap.lab.vm import Vm

MONITOR = "guard"
_GUARDS = {f"{MONITOR}-{node}": node for node in (1, 2, 3)}


class Site:
    """In the project demo. Its security group lets every VM reach every other.

    Each VM's port is tagged with its name.
    """

    def __init__(self, lab: Lab, name: str, nodes: Mapping[str, int]) -> None:
        self.lab = lab
        self.directory = lab.files.root / name
        self.client = Client(lab.connect("demo"))
        self._keys = self.directory / "keys"
        #: Where the monitor finds the keys that this project calls file:NAME.
        self.keys = self._keys / str(self.client.connection.current_project_id)
        self.daemons: list[monitor.Daemon] = []
        self._operator = Client(lab.connect("admin"))
        with contextlib.ExitStack() as self._undo:
            self._create_vms(nodes)
            self._deploy()
            self._undo = self._undo.pop_all()

    def close(self) -> None:
        self._undo.close()

    def _deploy(self) -> None:
        """Start the application in its VMs."""
        raise NotImplementedError

    def _create_vms(self, nodes: Mapping[str, int]) -> None:
        self._undo.callback(shutil.rmtree, self.directory)
        for name in nodes:
            (self.directory / name).mkdir(parents=True)
        ports = self._ports(self.client.connection.network, nodes, "10.0.0.0/24")
        ports |= self._ports(self._operator.connection.network, _GUARDS, None)
        made = self.lab.create_vms(
            (name, ports[name], node) for name, node in {**nodes, **_GUARDS}.items()
        )
        for vm in made:
            self._undo.callback(vm.delete)
        self.vms: dict[str, Vm] = {vm.name: vm for vm in made}
        self.addresses = {name: self.vms[name].ips[0] for name in nodes}

    def _ports(
        self, api: Any, names: Mapping[str, int], cidr: str | None
    ) -> dict[str, str]:
        network = api.create_network(
            name=self.directory.name, is_port_security_enabled=bool(cidr)
        )
        self._undo.callback(api.delete_network, network)
        if cidr:
            api.create_subnet(
                network_id=network.id, cidr=cidr, ip_version=4, is_dhcp_enabled=False
            )
        ports = {}
        for port in api.create_ports(
            [{"name": n, "network_id": network.id} for n in names]
        ):
            self._undo.callback(api.delete_port, port)
            api.set_tags(port, [port.name])
            ports[port.name] = port.id
        return ports

    def add_sensor(self, name: str) -> Vm:
        """A VM without an address, which a contract can send copies to."""
        port = self._ports(self.client.connection.network, {name: 1}, None)[name]
        self.vms[name] = vm = self.lab.create_vm(name, port)
        self._undo.callback(vm.delete)
        return vm

    def guarded(self, engine: str) -> contextlib.ExitStack:
        """The operator shares an inline monitor, a member a node, until this is closed.

        Not a generator, which would also remove the monitor when it is collected.
        """
        with contextlib.ExitStack() as undo:
            guard = self._operator.create_monitor(
                name=MONITOR, mode="inline", shared=True
            )
            undo.callback(self._remove, guard.id)
            self.daemons = []
            for name in _GUARDS:
                vm = self.vms[name]
                self.daemons.append(
                    monitor.start(
                        self.lab,
                        vm,
                        guard.id,
                        engine,
                        wait=False,
                        buffer_mb=8,
                        key_directory=self._keys,
                    )
                )
                undo.callback(self.daemons[-1].remove)
            for daemon in self.daemons:
                daemon.wait()
            processes.wait_for(
                "the monitor's members to be UP",
                lambda: all(
                    member.health == "UP" and member.load
                    for member in self._operator.members(guard)
                ),
            )
            return undo.pop_all()

    def _remove(self, monitor_id: str) -> None:
        for contract in self._operator.flowtaps(monitor_id=monitor_id):
            self._operator.delete_flowtap(contract)
        self._operator.delete_monitor(monitor_id)
