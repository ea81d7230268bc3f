"""What the daemons around pods tell each other. Readers ignore fields that are new.

A node tells the others of itself in an `Announcement`, and of what it has seen in
`Alert` and `Link`. A monitor's member calls its own node's daemon on a Unix socket: it
sends one `MemberCall` as a line of JSON, and reads one line, which is an `Answer`.
"""

from typing import Any, Final

from msgspec import Struct, field

from flowtap.model.alert import Severity, Verdict
from flowtap.model.monitor import Mode

STATE_DIRECTORY: Final = "/run/flowtap-pods"
MEMBERS_SOCKET: Final = "members/socket"


class Resident(Struct, frozen=True, array_like=True):
    """A pod that has its stack."""

    addresses: tuple[str, ...]
    #: Its CNI's name for the network, or nothing if no frame may go round that CNI.
    network: str


class Member(Struct, frozen=True):
    """A monitor's member on some node."""

    slot: int
    mode: Mode
    is_running: bool
    #: By uid, the VLAN id of each pod whose frames it may be sent.
    tags: dict[str, int] = field(default_factory=dict)


class Announcement(Struct, frozen=True):
    #: Where its tunnel ends, and its public key if that is WireGuard.
    address: str = ""
    key: str = ""
    #: By uid. The API learns a pod's addresses only after its containers have started.
    pods: dict[str, Resident] = field(default_factory=dict)
    #: By the monitor's name.
    members: dict[str, Member] = field(default_factory=dict)


class Alert(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Beside the pod and the node, the fields are those of the API's alerts."""

    pod_uid: str
    #: As ``NAMESPACE/NAME``.
    pod: str
    node: str
    rule: str
    verdict: Verdict
    severity: Severity = Severity.MEDIUM
    count: int = 1
    #: In Unix seconds.
    first_seen: float
    last_seen: float
    protocol: str = ""
    src_ip: str | None = None
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    src_service: str = ""
    dst_service: str = ""
    request: str = ""
    detail: str = ""


class Link(Struct, frozen=True, kw_only=True):
    """Connections that have passed a pod's rules, or that audit mode has let by."""

    pod_uid: str
    pod: str
    src_ip: str
    dst_ip: str
    protocol: str
    dst_port: int | None
    src_service: str
    dst_service: str
    count: int
    first_seen: float
    last_seen: float
    answered: bool


class Join(Struct, tag="join"):
    """With it comes a descriptor of the member's network namespace.

    The daemon gives that the interface, unless it has the one that it was given before.
    A node has one member of each monitor, so a second takes the place of the first.
    """

    monitor: str
    mode: Mode
    interface: str


class Poll(Struct, tag="poll"):
    """A member that has been silent for 10 s counts as dead."""

    monitor: str
    version: str | None


class Report(Struct, tag="report"):
    monitor: str
    #: As a member gives it to the API. ``running`` and ``loaded`` are read.
    report: dict[str, Any]


class Alerts(Struct, tag="alerts"):
    monitor: str
    #: As a member posts them to the API, with a pod's uid as ``port_id``.
    alerts: list[dict[str, Any]]


MemberCall = Join | Poll | Report | Alerts


class Answer(Struct, omit_defaults=True):
    error: str = ""
    #: The daemon knows no such member, or its interface has gone. It must join again.
    is_unknown: bool = False
    #: For a poll, as the API has them, but null if the version is the caller's. A
    #: pod's uid is the ``port_id``, and its namespace the ``project_id``.
    version: str | None = None
    assignments: list[dict[str, Any]] | None = None
