"""Other Neutron services that a lab can run beside FlowTap."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Neighbour:
    """A service with plugins in the server and an extension in the switch's agent."""

    plugins: tuple[str, ...]
    extension: str
    #: The distribution that brings it, whose migrations go by the same name.
    #: None where it is part of Neutron.
    project: str | None = None
    server: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)


_TAAS_DRIVER = "neutron_taas.services.taas.service_drivers.taas_rpc.TaasRpcDriver"

NEIGHBOURS = {
    "log": Neighbour(("log",), "log"),
    "taas": Neighbour(
        ("taas",),
        "taas",
        "tap-as-a-service",
        {
            "service_providers": {
                "service_provider": f"TAAS:TAAS:{_TAAS_DRIVER}:default"
            }
        },
    ),
    "sfc": Neighbour(
        ("flow_classifier", "sfc"),
        "sfc",
        "networking-sfc",
        {"sfc": {"drivers": "ovs"}, "flowclassifier": {"drivers": "ovs"}},
    ),
}


def among(features: Iterable[str]) -> list[Neighbour]:
    return [NEIGHBOURS[name] for name in sorted(NEIGHBOURS.keys() & set(features))]
