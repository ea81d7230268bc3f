"""The client's method for a login that can do only the job of one monitor's daemon."""

import dataclasses
import re
import secrets
import urllib.parse
from typing import Any

from keystoneauth1.identity.v3 import ApplicationCredential
from keystoneauth1.session import Session
from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import EXTENSION, Collection
from flowtap.client.resources import FlowTapMonitor

_MONITOR = "/flowtap-monitors/{monitor}"
#: Every call that ``flowtap-monitor`` makes to Neutron.
DAEMON_CALLS = (
    ("GET", f"/extensions/{EXTENSION}"),
    ("GET", _MONITOR),
    ("GET", f"{_MONITOR}/members"),
    ("POST", f"{_MONITOR}/members"),
    ("GET", f"{_MONITOR}/members/*/assignments"),
    ("PUT", f"{_MONITOR}/members/*/report"),
    ("POST", f"{_MONITOR}/members/*/links"),
    ("POST", f"{_MONITOR}/members/*/log-pages"),
    ("POST", "/flowtap-alerts"),
)
#: The name of a network interface, as Linux allows it and a configuration can hold it.
INTERFACE = re.compile(r"\A\w[\w.-]{0,14}\Z", re.ASCII)
# Either suffices, and the first allows less.
_ROLES = ("flowtap_monitor", "member")


@dataclasses.dataclass(frozen=True)
class MonitorCredential:
    """An application credential. Keystone does not show its secret again."""

    id: str
    secret: str = dataclasses.field(repr=False)
    monitor_id: str
    auth_url: str
    region_name: str | None

    @property
    def login(self) -> dict[str, str]:
        """The daemon's ``[service_auth]`` options."""
        return {
            "auth_type": "v3applicationcredential",
            "auth_url": self.auth_url,
            "application_credential_id": self.id,
            "application_credential_secret": self.secret,
            **({"region_name": self.region_name} if self.region_name else {}),
        }

    def configuration(self, interface: str, port_id: str | None = None) -> str:
        """The text of the daemon's file."""
        member = {"monitor": self.monitor_id, "interface": interface}
        member |= {"port_id": port_id} if port_id else {}
        lines = [
            "# Install as /etc/flowtap-monitor/flowtap-monitor.conf, with mode 0600.",
            f"# To revoke it: openstack application credential delete {self.id}",
        ]
        for section, values in (("member", member), ("service_auth", self.login)):
            lines += ["", f"[{section}]", *(f"{k} = {v}" for k, v in values.items())]
        return "\n".join(lines) + "\n"


def access_rules(monitor_id: str, endpoint: str) -> list[dict[str, str]]:
    """A proxy may or may not take the endpoint's own path off before Neutron."""
    roots = {"/v2.0", urllib.parse.urlsplit(endpoint).path.rstrip("/")}
    return [
        {
            "service": "network",
            "method": method,
            "path": root + path.format(monitor=monitor_id),
        }
        for root in sorted(roots)
        for method, path in DAEMON_CALLS
    ]


class CredentialCalls:
    connection: Connection

    def create_monitor_credential(
        self, monitor: FlowTapMonitor | str
    ) -> MonitorCredential:
        """Of the caller, for a monitor of the project that they are logged in to.

        It is tried out, and deleted again unless Neutron obeys its access rules.
        """
        connection: Any = self.connection
        found = Collection(connection, FlowTapMonitor).get(monitor)
        keystone, user = connection.identity, connection.current_user_id
        endpoint = connection.network.get_endpoint().rstrip("/")
        auth_url = keystone.get_endpoint_data().url
        region = connection.config.get_region_name("network")
        made = keystone.create_application_credential(
            user,
            f"flowtap-monitor-{found.id}-{secrets.token_hex(4)}",
            description=f"For the daemons of {found.label}",
            roles=[{"name": self._daemons_role(found)}],
            access_rules=access_rules(found.id, endpoint),
        )
        credential = MonitorCredential(made.id, made.secret, found.id, auth_url, region)
        try:
            _try_out(credential, connection.session, endpoint)
        except BaseException:
            keystone.delete_application_credential(user, made)
            raise
        return credential

    def _daemons_role(self, monitor: FlowTapMonitor) -> str:
        session: Any = self.connection.session
        access = session.auth.get_access(session)
        roles = [role for role in _ROLES if role in access.role_names]
        if monitor.project_id != access.project_id or not roles:
            raise exceptions.ForbiddenException(
                f"A credential for {monitor.label} needs a login to its project, "
                f"{monitor.project_id}, with the role {' or '.join(_ROLES)}"
            )
        return roles[0]


def _try_out(credential: MonitorCredential, ours: Session, endpoint: str) -> None:
    login = ApplicationCredential(
        credential.auth_url,
        application_credential_id=credential.id,
        application_credential_secret=credential.secret,
    )
    theirs = Session(
        login, ours.session, verify=ours.verify, cert=ours.cert, timeout=ours.timeout
    )
    path = _MONITOR.format(monitor=credential.monitor_id)
    allowed = theirs.get(endpoint + path, raise_exc=False)
    if allowed.status_code == 401:
        raise exceptions.SDKException(
            "Neutron refuses credentials that have access rules. Its operator must set "
            "service_type = network in [keystone_authtoken] of neutron.conf."
        )
    exceptions.raise_from_response(allowed)
    if theirs.get(f"{endpoint}/extensions", raise_exc=False).ok:
        raise exceptions.SDKException(
            "Neutron ignores access rules, so the credential could do all that its "
            "role can. Its operator must have keystonemiddleware check its tokens."
        )
