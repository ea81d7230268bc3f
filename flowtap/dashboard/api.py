"""Reach the cloud as the user who is logged in to Horizon."""

import contextlib

from django.conf import settings
from django.http import HttpRequest
from horizon.exceptions import ServiceCatalogException
from openstack.connection import Connection
from openstack_auth.utils import get_client_ip
from openstack_dashboard import policy
from openstack_dashboard.api import base

from flowtap.client.api import Client
from flowtap.dashboard.login import FAILURES, Login

__all__ = ["FAILURES", "allowed", "client", "connection", "login"]

_SERVICES = ("network", "compute", "identity")


def login(request: HttpRequest) -> Login:
    endpoints = {}
    for service in _SERVICES:
        with contextlib.suppress(ServiceCatalogException):
            endpoints[service] = base.url_for(request, service)
    trusted = settings.OPENSTACK_SSL_CACERT or True
    user = request.user
    return Login(
        token=user.token.id,
        user_id=user.id,
        project_id=user.project_id,
        roles=tuple(role["name"] for role in user.roles),
        endpoints=endpoints,
        verify=False if settings.OPENSTACK_SSL_NO_VERIFY else trusted,
        client_ip=get_client_ip(request),
    )


def client(request: HttpRequest) -> Client:
    """One for each request. An admin's lists span all projects unless filtered."""
    if not hasattr(request, "flowtap_client"):
        request.flowtap_client = Client(login(request).connect())
    made: Client = request.flowtap_client
    return made


def connection(request: HttpRequest) -> Connection:
    return client(request).connection


def allowed(request: HttpRequest, rule: str, project_id: str | None = None) -> bool:
    """Whether a FlowTap policy rule lets the user act in that project, or their own."""
    target = {"project_id": project_id}
    return bool(policy.check((("flowtap", rule),), request, target))
