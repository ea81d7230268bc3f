"""Reach a lab's REST APIs from a process that is outside its namespaces."""

import socket
from collections.abc import Mapping
from typing import Any

import requests
import urllib3
from keystoneauth1 import session
from keystoneauth1.exceptions import ClientException
from keystoneauth1.identity import v3

from flowtap.lab import layout, users
from flowtap.lab.errors import LabError
from flowtap.lab.host import Host

_NAMES = {"network": "neutron", "compute": "nova", "image": "glance"}


def log_in(control: Host, user: str) -> session.Session:
    """A session whose every socket is opened on the control host."""

    class Connection(urllib3.connection.HTTPConnection):
        def _new_conn(self) -> socket.socket:
            with control.network():
                return super()._new_conn()

    class Pool(urllib3.HTTPConnectionPool):
        ConnectionCls = Connection

    adapter = requests.adapters.HTTPAdapter(pool_maxsize=64)
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    http = requests.Session()
    http.trust_env = False
    http.adapters.clear()
    http.mount("http://", adapter)
    credentials: dict[str, Any] = users.credentials(user)
    return session.Session(auth=v3.Password(**credentials), session=http)


class Rest:
    """Plain JSON calls to one API; far quicker to load than openstacksdk."""

    def __init__(self, login: session.Session, url: str) -> None:
        self._login = login
        self._url = url

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        try:
            reply = self._login.request(
                self._url + path, method, json=body, raise_exc=False
            )
        except ClientException as error:
            raise LabError(f"{error}; see 'flowtap-lab status'") from error
        if not reply.ok:
            raise LabError(f"{method} {path} gave {reply.status_code}: {reply.text}")
        return reply.json() if reply.content else None


def populate_keystone(control: Host, catalog: Mapping[str, str]) -> None:
    """Add the lab's users, and a URL for each type of service, to a new Keystone."""
    keystone = Rest(log_in(control, "admin"), layout.KEYSTONE_URL)

    def create(kind: str, **fields: str) -> str:
        return str(keystone("POST", f"/{kind}s", {kind: fields})[kind]["id"])

    def existing(kinds: str) -> dict[str, str]:
        return {
            each["name"]: each["id"] for each in keystone("GET", f"/{kinds}")[kinds]
        }

    roles, projects = existing("roles"), existing("projects")
    for name, user in users.USERS.items():
        if name == "admin":
            continue
        if user.project not in projects:
            projects[user.project] = create(
                "project", name=user.project, domain_id="default"
            )
        user_id = create(
            "user", name=name, password=layout.PASSWORD, domain_id="default"
        )
        for role in user.roles:
            if role not in roles:
                roles[role] = create("role", name=role)
            project_id = projects[user.project]
            keystone(
                "PUT", f"/projects/{project_id}/users/{user_id}/roles/{roles[role]}"
            )
    for kind, url in catalog.items():
        service = create("service", name=_NAMES.get(kind, kind), type=kind)
        for interface in ("public", "internal"):
            create(
                "endpoint",
                service_id=service,
                interface=interface,
                region_id=layout.REGION,
                url=url,
            )
