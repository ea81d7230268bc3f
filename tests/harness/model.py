"""Random operations on a lab, judged after each by a plain reference model."""

import dataclasses
import json
import pathlib
import random
import subprocess
import sys
import tempfile

from tests.harness import frames, switch
from tests.harness.frames import BROADCAST, FROM_VM, TO_VM
from tests.harness.guest import Trial
from tests.harness.monitors import Monitor
from tests.harness.tenant import CLOSED, Tenant
from tests.harness.waiting import eventually, holds

# Never imported: Neutron's agent would turn this process's threads into eventlet's.
RECOMPILE = pathlib.Path(__file__).with_name("recompile.py")

PORTS = (5001, 5002, 5003, CLOSED)


@dataclasses.dataclass
class Wish:
    """A contract, in the model's own terms."""

    id: str
    source: object
    monitor: object
    action: str
    order: int
    ports: frozenset
    spared: frozenset
    direction: str
    replies: bool
    enabled: bool = True
    vlan: int = None

    def attributes(self):
        def by_port(ports):
            return f"udp; tp_dst = {{{', '.join(map(str, ports))}}}"

        return {
            "flow": by_port(self.ports) if self.ports else "",
            "exclude": [by_port(self.spared)] if self.spared else [],
            "direction": self.direction,
            "replies": self.replies,
            "admin_state_up": self.enabled,
        }

    def takes(self, direction, sport, dport):
        if not self.enabled:
            return False
        reply = self.replies and self.direction != direction and sport in self.ports
        if self.direction in (direction, "both"):
            asked = not self.ports or dport in self.ports
            return (asked or reply) and dport not in self.spared
        return reply and sport not in self.spared


class Fleet(Monitor):
    """An inline monitor that the model sees as one guest: its members in service."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.drained = set()

    def __repr__(self):
        return "fleet"

    @property
    def serving(self):
        return [g for g in self.members if g.on_tagged and g not in self.drained]

    def copies(self, frame):
        """With the VLAN id taken out, since each member may have its own."""
        return [
            frames.tagged(frames.untagged(copy), 0, copy[14] >> 5)
            for guest in self.serving
            for copy in guest.copies(frame)
        ]


def _name(destination):
    return getattr(destination, "monitor_id", None) or destination.port_id


class Project:
    def __init__(self, lab, user, selection, rng):
        self.tenant = Tenant(lab, user)
        net, quarters = (self.tenant.network(ipv6=False) for _ in range(2))
        specs = {
            f"vm{n}": (net, rng.randint(1, 3), {"secured": n == 0}) for n in range(3)
        }
        specs |= {
            f"mon{n}": (quarters, rng.randint(1, 3), {"fixed_ips": []})
            for n in range(4)
        }
        self.guests = self.tenant.vms(**specs)
        self.vms, self.monitors = self.guests[:3], self.guests[3:5]
        self.wishes = []
        for monitor in self.monitors:
            monitor.hand_back()
        self.fleet = Fleet(self.tenant, *self.guests[5:], selection=selection)
        self.tenant.undo.callback(self.fleet.close)
        self.destinations = [*self.monitors, self.fleet]

    @property
    def witnesses(self):
        """Each guest, those in the fleet's service as one."""
        return [self.fleet, *(g for g in self.guests if g not in self.fleet.serving)]

    def _chain(self, vm, direction, frame, sport, dport, seen):
        """Add what the monitors see. Return whether the frame goes on."""
        stages = {
            (w.order, w.action == "redirect", _name(w.monitor)): w
            for w in self.wishes
            if w.source is vm and w.takes(direction, sport, dport)
        }
        for place in sorted(stages, reverse=direction == "ingress"):
            wish = stages[place]
            if wish.action == "forward":
                seen.append((wish.monitor, frame))
                continue
            way = TO_VM if direction == "ingress" else FROM_VM
            bare = wish.monitor is not self.fleet
            seen.append((wish.monitor, frames.tagged(frame, bare and wish.vlan, way)))
            if bare and wish.monitor.on_tagged is None:
                return False
        return True

    def probe(self, trial, rng, everyone):
        sender, recipient = rng.sample(self.vms, 2)
        # No reply of an earlier probe's connection may reach the closed port.
        sport, dport = rng.choice(PORTS[:3]), rng.choice(PORTS)
        to_all = rng.random() < 0.25
        mac = {"dst": BROADCAST} if to_all else {}
        frame = frames.udp(sender, recipient, dport, sport, **mac)
        others = [vm for vm in self.vms if vm is not sender]
        seen, is_ovn = [], self.tenant.lab.options.backend == "ovn"
        if self._chain(sender, "egress", frame, sport, dport, seen):
            for vm in others if to_all else [recipient]:
                denied = (
                    vm is self.vms[0] and dport == CLOSED and (is_ovn or not to_all)
                )
                if denied and is_ovn:  # It filters first, and broadcasts too.
                    continue
                passes = self._chain(vm, "ingress", frame, sport, dport, seen)
                if passes and not denied:
                    seen.append((vm, frame))
        # The switch may flood unicast to the third VM.
        judged = [g for g in everyone if to_all or g not in others or g is recipient]
        trial.send(sender, frame, seen, judged, f"to {recipient} {sport}>{dport} {mac}")


class Model:
    def __init__(self, lab, seed, faults):
        self.lab, self.rng = lab, random.Random(seed)
        self.compilers = {node.number: self._compiler(node) for node in lab.nodes()}
        self.projects = [
            Project(lab, user, selection, self.rng)
            for user, selection in (("demo", "local"), ("alt-demo", "connections"))
        ]
        self.faults = faults
        self.history = []
        self.probes = 0

    def _compiler(self, node):
        config = self.lab.files.config("agent", node.number)
        argv = [
            sys.executable,
            "-PWignore",
            str(RECOMPILE),
            node.backend,
            "--config-file",
            str(config),
        ]
        return node.popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def close(self):
        for process in self.compilers.values():
            process.kill()
            process.communicate()
        for project in self.projects:
            project.tenant.close()

    def step(self):
        operations = {
            self.create: 8,
            self.edit: 4,
            self.move: 2,
            self.delete: 3,
            self.silence: 2,
            self.shift: 2,
            self.replug: 1,
            self.migrate: 1,
            self.damage: 1,
            self.restart: 1,
        }
        project = self.rng.choice(self.projects)
        (operation,) = self.rng.choices(list(operations), list(operations.values()))
        if not project.wishes:
            operation = self.create
        try:
            self.history.append((operation.__name__, operation(project)))
            print(len(self.history), *self.history[-1], flush=True)
            self.verify()
        except Exception as error:
            error.add_note("\n".join(map(str, self.history)))
            raise

    def _terms(self):
        rng = self.rng
        return {
            "ports": frozenset(rng.sample(PORTS, rng.choice([0, 1, 1, 2]))),
            "spared": frozenset(rng.sample(PORTS, rng.choice([0, 0, 1]))),
            "direction": rng.choice(["ingress", "egress", "both"]),
            "replies": rng.random() < 0.5,
        }

    def _stage(self, project, source, monitor):
        for wish in project.wishes:
            if (wish.source, wish.monitor) == (source, monitor):
                return {"action": wish.action, "order": wish.order}
        action = self.rng.choice(["forward", "redirect"])
        action = "redirect" if monitor is project.fleet else action
        return {"action": action, "order": self.rng.choice([10, 20])}

    def create(self, project):
        source, monitor = (
            self.rng.choice(project.vms),
            self.rng.choice(project.destinations),
        )
        stage = self._stage(project, source, monitor)
        wish = Wish(None, source, monitor, **stage, **self._terms())
        attributes = stage | wish.attributes()
        wish.id = project.tenant.tap(source, monitor, wait=False, **attributes).id
        project.wishes.append(wish)
        return dataclasses.replace(wish)

    def edit(self, project):
        wish = self.rng.choice(project.wishes)
        vars(wish).update(self._terms(), enabled=self.rng.random() < 0.8)
        project.tenant.client.update_flowtap(wish.id, **wish.attributes())
        return dataclasses.replace(wish)

    def move(self, project):
        wish = self.rng.choice(project.wishes)
        other = self.rng.choice(
            [d for d in project.destinations if d is not wish.monitor]
        )
        stage = self._stage(project, wish.source, other)
        vars(wish).update(stage, monitor=other)
        if other is project.fleet:
            where = {"monitor_id": other.monitor_id, "dst_port_id": None}
        else:
            where = {"monitor_id": None, "dst_port_id": other.port_id}
        project.tenant.client.update_flowtap(wish.id, **where, **stage)
        return dataclasses.replace(wish)

    def delete(self, project):
        wish = project.wishes.pop(self.rng.randrange(len(project.wishes)))
        project.tenant.client.delete_flowtap(wish.id)
        return wish.id

    def silence(self, project):
        monitor = self.rng.choice(project.monitors)
        monitor.on_tagged = None if monitor.on_tagged else monitor.send
        return monitor, bool(monitor.on_tagged)

    def shift(self, project):
        """Drain or hang one of the fleet's two members, or bring it back."""
        fleet = project.fleet
        guest = self.rng.choice(list(fleet.members))
        if resting := [g for g in fleet.members if g not in fleet.serving]:
            (guest,) = resting
            guest.hand_back()
            fleet.drained.clear()
            fleet.set(guest, admin_state_up=True)
        elif self.rng.random() < 0.5:
            fleet.drained.add(guest)
            fleet.drain(guest)
        else:
            guest.on_tagged = None
        return guest, fleet.serving

    def replug(self, project):
        guest = self.rng.choice(project.guests)
        guest.vm.plug()
        return guest

    def migrate(self, project):
        guest = self.rng.choice(project.guests)
        guest.vm.migrate((guest.vm.node + self.rng.randint(0, 1)) % 3 + 1)
        return guest, guest.vm.node

    def damage(self, project):
        node = self.rng.choice(self.lab.nodes())
        match = self.rng.choice([switch.OURS, f"{switch.OURS},table=0"])
        node.check(
            ["ovs-ofctl", "-O", "OpenFlow13", "del-flows", switch.ours(node), match]
        )
        return node.number, match

    def restart(self, project):
        name = self.rng.choice(self.faults)
        on_nodes = name in ("agent", "vswitchd", "ovsdb-server", "ovn-controller")
        number = self.rng.randint(1, 3) if on_nodes else None
        service = self.lab.service(name, number)
        node = self.lab.node(number) if name == "ovsdb-server" else None
        listeners = node and switch.ovsdb_monitors(node)
        self.rng.choice([service.stop, service.kill])()
        service.start()
        # Neutron's agent never learns of a port that goes while it is not listening.
        assert not node or holds(lambda: switch.ovsdb_monitors(node) >= listeners)
        # Neutron's own recovery, which a raw frame on a fresh port shows.
        for each in self.projects:
            eventually(lambda each=each: self._wired(each))
        return service.label

    def _wired(self, project):
        for vm in project.vms:
            node = self.lab.node(vm.vm.node)
            if node.backend == "ovn":
                assert switch.flows(node, "table=65", "br-int")
                continue
            assert switch.flows(
                node, f"table=60,in_port={switch.ofport(node, vm.port_id)}"
            )
            assert switch.flows(node, "table=22", "br-tun")
        for guest in project.guests:
            assert project.tenant.api.get_port(guest.port_id).status == "ACTIVE"

    def verify(self):
        for project in self.projects:
            for wish in project.wishes:
                status = "ACTIVE" if wish.enabled else "DOWN"
                wish.vlan = project.tenant.wait(wish.id, status).vlan_id
        for node in self.lab.nodes():
            eventually(lambda node=node: self._equals_a_fresh_compile(node))
        everyone = [each for project in self.projects for each in project.witnesses]
        with Trial() as trial:
            for project in self.projects * 12:
                project.probe(trial, self.rng, everyone)
                self.probes += 1
        for project in self.projects:
            for guest in project.guests:
                guest.forget()

    def _equals_a_fresh_compile(self, node):
        compiler = self.compilers[node.number]
        with tempfile.NamedTemporaryFile(dir=self.lab.files.root / "tmp") as file:
            members = [g for project in self.projects for g in project.fleet.members]
            alive = {guest.port_id: bool(guest.on_tagged) for guest in members}
            print(json.dumps([file.name, alive]), file=compiler.stdin, flush=True)
            shielded = compiler.stdout.readline().split()
            text = node.check(["ovs-ofctl", "--no-names", "ofp-parse", file.name])
        fresh = switch.normalised(
            line.partition("ADD ")[2] for line in text.splitlines()
        )
        installed = switch.normalised(
            switch.flows(node, switch.OURS, version="OpenFlow13")
        )
        assert installed == fresh, {
            "stale": installed - fresh,
            "lacks": fresh - installed,
        }
        assert sorted(switch.unflooded_ports(node)) == shielded
