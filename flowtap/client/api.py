"""The FlowTap API, over an openstacksdk connection."""

from openstack.connection import Connection

from flowtap.client.calls.alerts import AlertCalls
from flowtap.client.calls.books import BookCalls
from flowtap.client.calls.captures import CaptureCalls
from flowtap.client.calls.collection import EXTENSION, ExtensionMissing
from flowtap.client.calls.credentials import CredentialCalls
from flowtap.client.calls.edges import EdgeCalls
from flowtap.client.calls.links import LinkCalls
from flowtap.client.calls.logs import LogCalls
from flowtap.client.calls.monitors import MonitorCalls
from flowtap.client.calls.pods import PodCalls
from flowtap.client.calls.policies import PolicyCalls
from flowtap.client.calls.quarantine import QuarantineCalls
from flowtap.client.calls.sinks import SinkCalls
from flowtap.client.resources import FlowTap, FlowTapPolicy

__all__ = ["EXTENSION", "Client", "ExtensionMissing", "FlowTap", "FlowTapPolicy"]


class Client(
    QuarantineCalls,
    CaptureCalls,
    CredentialCalls,
    EdgeCalls,
    LogCalls,
    SinkCalls,
    BookCalls,
    MonitorCalls,
    PolicyCalls,
    AlertCalls,
    LinkCalls,
    PodCalls,
):
    """Methods take a resource or its id, and raise openstacksdk's exceptions."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
