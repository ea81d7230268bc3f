"""A user's token and endpoints as plain data, which another process can use too."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keystoneauth1.exceptions
import openstack.exceptions
import requests
from keystoneauth1 import access, session
from keystoneauth1.identity.access import AccessInfoPlugin
from openstack.connection import Connection

from ftc.errors import CloudError

#: What a call to the cloud raises when it is refused or goes unanswered.
FAILURES = (
    openstack.exceptions.SDKException,
    keystoneauth1.exceptions.ClientException,
    requests.RequestException,
    CloudError,
)

_TIMEOUT_SECONDS = 60

# Shared between requests, so that a page need not first ask each service for its
# versions.
_VERSIONS: dict[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Login:
    token: str = dataclasses.field(repr=False)
    user_id: str
    project_id: str
    roles: tuple[str, ...]
    #: By service type, as Horizon chose them from the catalog.
    endpoints: Mapping[str, str]
    #: Whether to check certificates, or the file of those to trust.
    verify: bool | str = True
    client_ip: str | None = None

    def connect(self) -> Connection:
        catalog = [
            {"type": service, "endpoints": [{"interface": "public", "url": url}]}
            for service, url in self.endpoints.items()
        ]
        token = {
            "user": {"id": self.user_id},
            "project": {"id": self.project_id},
            "roles": [{"name": role} for role in self.roles],
            "catalog": catalog,
            # Only the services can tell whether the token is still good, and we have no
            # password to renew it with.
            "expires_at": "9999-01-01T00:00:00Z",
        }
        known = access.create(body={"token": token}, auth_token=self.token)
        login = session.Session(
            auth=AccessInfoPlugin(known, self.endpoints.get("identity")),
            verify=self.verify,
            original_ip=self.client_ip,
            timeout=_TIMEOUT_SECONDS,
            discovery_cache=_VERSIONS,
        )
        return Connection(session=login, app_name="flowtap-dashboard")
