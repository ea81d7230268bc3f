"""The API's refusals. The base class decides the HTTP status."""

from neutron_lib import exceptions


class FlowTapNotFound(exceptions.NotFound):
    message = "FlowTap %(id)s could not be found."


class FlowTapPortNotFound(exceptions.NotFound):
    message = "Port %(id)s (%(attribute)s) could not be found in %(where)s."


class FlowTapInvalid(exceptions.BadRequest):
    message = "Invalid input for %(attribute)s: %(reason)s"


class FlowTapConflict(exceptions.Conflict):
    message = "%(reason)s"


class FlowTapLimitExceeded(exceptions.Conflict):
    message = "%(subject)s would exceed the limit of %(limit)d %(unit)s."


class FlowTapVlansExhausted(FlowTapLimitExceeded):
    def __init__(self, port_id: str, limit: int) -> None:
        super().__init__(
            subject=f"Destination port {port_id}", limit=limit, unit="tagged sources"
        )
        self.port_id = port_id
