"""The daemons of the edge's machines."""

from pathlib import Path

from flowtap.lab import daemon, layout
from flowtap.lab.daemon import Kind, Service
from flowtap.lab.edge import plan
from flowtap.lab.host import Argv

#: Each machine has a /run of its own.
BIRD_SOCKET = "/run/bird.ctl"
STATE = Path("/run/flowtap-edge")


def wire_arguments(service: Service) -> Argv:
    devices = "--outside", "outside", "--inside", "inside"
    return [*devices, "--config-file", service.files.config(service.name)]


def _shard(service: Service) -> Argv:
    return [layout.SCRIPTS / "flowtap-edge", "run", *wire_arguments(service)]


def _bird(service: Service) -> Argv:
    # BFD must keep its time on a machine that the rest of the lab keeps busy.
    program = "nice", "-n", "-15", "bird", "-f", "-s", BIRD_SOCKET
    return [*program, "-c", service.files.config(service.name)]


def bird_of(machine: str) -> str:
    return f"{machine}-bird"


KINDS = {
    **{
        bird_of(name): Kind(_bird, daemon.logs("Started"), machine=name)
        for name in plan.MANAGEMENT
    },
    **{
        name: Kind(
            _shard,
            daemon.logs("All rules are in force"),
            needs=(bird_of(name),),
            machine=name,
        )
        for name in plan.SHARDS
    },
}
