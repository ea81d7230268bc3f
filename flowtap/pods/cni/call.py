"""Read what a runtime has told the plugin."""

import ipaddress

from msgspec import Struct, field

from flowtap.model.rules.connections import SCTP, TCP, UDP
from flowtap.pods.errors import PodsError
from flowtap.pods.world import Arrival, Front

_PROTOCOLS = {"tcp": TCP, "udp": UDP, "sctp": SCTP}


class _Label(Struct):
    key: str
    value: str


class _Conventions(Struct):
    labels: list[_Label] = field(default_factory=list)


class _Arguments(Struct):
    cni: _Conventions = field(default_factory=_Conventions)


class _Mapping(Struct):
    outside: int = field(name="hostPort", default=0)
    inside: int = field(name="containerPort", default=0)
    protocol: str = "tcp"
    address: str = field(name="hostIP", default="")


class _Runtime(Struct, rename="camel"):
    port_mappings: list[_Mapping] | None = None


class _Dns(Struct):
    nameservers: list[str] | None = None


class _Result(Struct):
    dns: _Dns = field(default_factory=_Dns)


class _Config(Struct, rename="camel"):
    name: str
    #: Whether the plugins before it do nothing to a frame that must not be left out.
    direct: bool = False
    prev_result: _Result | None = None
    args: _Arguments = field(default_factory=_Arguments)
    runtime_config: _Runtime = field(default_factory=_Runtime)


class Call(Struct, tag="cni"):
    variables: dict[str, str]
    config: _Config

    def __getitem__(self, name: str) -> str:
        return self.variables.get(f"CNI_{name}", "")

    def arrival(self) -> Arrival:
        """Without addresses, which are read from the pod itself."""
        config = self.config
        if config.prev_result is None:
            raise PodsError(
                "the plugin flowtap must follow one that makes the interface"
            )
        told = dict(part.partition("=")[::2] for part in self["ARGS"].split(";"))
        uid = told.get("K8S_POD_UID") or self["CONTAINERID"]
        name = told.get("K8S_POD_NAME") or uid
        # Podman gives the container's name for both.
        namespace = told.get("K8S_POD_UID") and told.get("K8S_POD_NAMESPACE")
        servers = config.prev_result.dns.nameservers or ()
        return Arrival(
            uid,
            namespace or config.name,
            name,
            addresses=(),
            labels=tuple((label.key, label.value) for label in config.args.cni.labels),
            resolvers=tuple(str(ipaddress.ip_address(each)) for each in servers),
            published=tuple(
                (Front(m.address, _PROTOCOLS[m.protocol.lower()], m.outside), m.inside)
                for m in config.runtime_config.port_mappings or ()
                if m.outside and m.protocol.lower() in _PROTOCOLS
            ),
        )
