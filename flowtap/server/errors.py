"""The API's refusals. The base class decides the HTTP status."""

from neutron_lib import exceptions


class _Refusal(exceptions.NeutronException):
    def __init__(self, **words: object) -> None:
        super().__init__(**words)  # type: ignore[no-untyped-call]


class FlowTapNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap %(id)s could not be found."


class FlowTapPolicyNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap policy %(id)s could not be found."


class FlowTapMonitorNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap monitor %(id)s could not be found."


class FlowTapMonitorNotUsable(FlowTapMonitorNotFound):
    message = (
        "Monitor %(id)s (monitor_id) could not be found in project %(project)s or "
        "among the shared ones."
    )


class FlowTapMemberNotFound(_Refusal, exceptions.NotFound):
    message = "Member %(id)s could not be found in monitor %(monitor)s."


class FlowTapAlertNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap alert %(id)s could not be found."


class FlowTapLinkNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap link %(id)s could not be found."


class FlowTapBookNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap address book %(id)s could not be found."


class FlowTapSinkNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap sink %(id)s could not be found."


class FlowTapEdgeNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap edge %(id)s could not be found."


class FlowTapShardNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap shard %(id)s could not be found."


class FlowTapLogQueryNotFound(_Refusal, exceptions.NotFound):
    message = "FlowTap log query %(id)s has ended, or has given way to newer ones."


class FlowTapVersionNotFound(_Refusal, exceptions.NotFound):
    message = "Policy %(id)s has no version %(version)s in its history."


class FlowTapPortNotFound(_Refusal, exceptions.NotFound):
    message = "Port %(id)s (%(attribute)s) could not be found in %(where)s."


class FlowTapInvalid(_Refusal, exceptions.BadRequest):
    message = "Invalid input for %(attribute)s: %(reason)s"


class FlowTapConflict(_Refusal, exceptions.Conflict):
    message = "%(reason)s"


class FlowTapDuplicate(_Refusal, exceptions.Conflict):
    message = "Contract %(id)s has the same owner, origin and attributes."


class FlowTapAlertUnassigned(_Refusal, exceptions.Conflict):
    message = (
        "No alert was stored: port %(port_id)s with vlan_id %(vlan_id)s is not among "
        "the member's assignments. Its contract may have gone."
    )


class FlowTapLimitExceeded(_Refusal, exceptions.Conflict):
    message = "%(subject)s would exceed the limit of %(limit)d %(unit)s."


class FlowTapVlansExhausted(FlowTapLimitExceeded):
    def __init__(self, port_id: str, limit: int) -> None:
        super().__init__(
            subject=f"Destination port {port_id}", limit=limit, unit="tagged sources"
        )
        self.port_id = port_id
