"""Connect with the usual ``--os-*`` options, and learn what the token may do."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

import keystoneauth1.exceptions
import openstack.config
import openstack.exceptions
import requests
from openstack.connection import Connection

from ftc.errors import CloudError, FtcError
from ftc.scope import Scope

_TIMEOUT_SECONDS = 300


@contextlib.contextmanager
def failing_as(doing: str) -> Iterator[None]:
    """Turn the libraries' exceptions into a `CloudError`: "cannot ``doing``"."""
    try:
        yield
    except (
        openstack.exceptions.SDKException,
        keystoneauth1.exceptions.ClientException,
        requests.RequestException,
    ) as error:
        raise CloudError(f"cannot {doing}", str(error)) from error


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    with failing_as("read the cloud's configuration"):
        openstack.config.OpenStackConfig().register_argparse_arguments(parser, argv)


def connect(options: argparse.Namespace) -> Connection:
    """``options`` holds what `add_options` added, and nothing else."""
    hint = "(set OS_CLOUD or source an openrc file; --facts works offline)"
    with failing_as(f"find credentials {hint}"):
        region = openstack.config.OpenStackConfig().get_one(argparse=options)
        if not region.config.get("api_timeout"):
            region.config["api_timeout"] = _TIMEOUT_SECONDS
        connection = Connection(config=region, app_name="ftc")
    with failing_as("log in"):
        connection.authorize()
    return connection


def token_scope(connection: Connection) -> Scope:
    with failing_as("log in"):
        auth = connection.session.auth
        access = getattr(auth, "get_access", lambda _: None)(connection.session)
    if access is None:
        raise FtcError("ftc needs a Keystone login, to know which project it serves")
    roles = {role.lower() for role in access.role_names or ()}
    return Scope(access.project_id or "", "admin" in roles)


def choose_scope(
    connection: Connection, project: str | None, all_projects: bool
) -> Scope:
    own = token_scope(connection)
    if (project or all_projects) and not own.admin:
        raise FtcError("--project and --all-projects need the admin role")
    if all_projects:
        return Scope(None, admin=True)
    if project:
        with failing_as(f"find the project '{project}'"):
            identity: Any = connection.identity
            found = identity.find_project(project, ignore_missing=False)
        return Scope(found.id, admin=True)
    if not own.project_id:
        raise FtcError("the login has no project; set OS_PROJECT_NAME")
    return own
