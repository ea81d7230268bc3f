"""Who can log in to a lab, and with which variables."""

from typing import NamedTuple

from flowtap.lab import layout
from flowtap.lab.errors import LabError


class User(NamedTuple):
    project: str
    roles: tuple[str, ...]


USERS = {
    "admin": User("admin", ("admin",)),
    "demo": User("demo", ("member",)),
    "demo-reader": User("demo", ("reader",)),
    "alt-demo": User("alt-demo", ("member",)),
    # For flowtap-monitor, on the members of the admin project's monitors.
    "monitor": User("admin", ("flowtap_monitor",)),
    # For Neutron's token checks, for ftc serve, and for the lab when it plays Nova.
    "service": User("service", ("admin", "service")),
}


def credentials(user: str) -> dict[str, str]:
    """The arguments of Keystone's password authentication."""
    if user not in USERS:
        raise LabError(f"unknown user {user!r}; choose from {', '.join(USERS)}")
    return {
        "auth_url": layout.KEYSTONE_URL,
        "username": user,
        "password": layout.PASSWORD,
        "project_name": USERS[user].project,
        "user_domain_id": "default",
        "project_domain_id": "default",
    }


def variables(user: str) -> dict[str, str]:
    values = {
        **credentials(user),
        "auth_type": "password",
        "identity_api_version": "3",
        "region_name": layout.REGION,
    }
    return {f"OS_{key.upper()}": value for key, value in values.items()}
