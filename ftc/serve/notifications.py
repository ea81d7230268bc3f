"""Tell from Neutron's notifications whose policies may now say something else."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import oslo_messaging
from openstack.connection import Connection
from openstack.exceptions import NotFoundException
from oslo_config import cfg

from ftc.cloud import listing

LOG = logging.getLogger(__name__)

_KINDS = {
    *("port", "network", "subnet", "router", "floatingip"),
    *("security_group", "security_group_rule", "flowtap", "flowtap_policy"),
    "flowtap_monitor",
}


class Audience(Protocol):
    def may_have_policies(self, project: str | None = None) -> bool: ...

    def project_of(self, port_id: str) -> str | None: ...

    def changed(self, project: str) -> None: ...

    def resync(self, *, everywhere: bool = False) -> None: ...


def concerns_all(event: str, payload: dict[str, Any]) -> bool:
    """Whether a shared monitor has come, changed or gone."""
    return (
        event.startswith("flowtap_monitor.")
        and event.endswith(".end")
        and any(monitor.get("shared") is True for monitor in _resources(payload))
    )


def projects_in(
    event: str, payload: dict[str, Any], project_of_port: Callable[[str], str]
) -> set[str]:
    """Never the caller's project: an admin may act on anyone's port."""
    kind, _, rest = event.partition(".")
    if rest.endswith(".start") or event == "flowtap_policy.status.update":
        return set()
    if kind == "tag" and payload.get("obj_resource") == "ports":
        return {project_of_port(payload["obj_resource_id"])}
    if kind not in _KINDS:
        return set()
    projects = (r.get("project_id") or r.get("tenant_id") for r in _resources(payload))
    return {project for project in projects if project}


def _resources(payload: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for value in payload.values():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield item


class _Endpoint:
    def __init__(self, connection: Connection, audience: Audience) -> None:
        self._connection = connection
        self._audience = audience
        # A port never changes its project.
        self._project_of = functools.lru_cache(maxsize=10_000)(self._look_up)

    def info(
        self, context: Any, publisher: str, event: str, payload: Any, metadata: Any
    ) -> None:
        about_policy = event.startswith("flowtap_policy.")
        if not (about_policy or self._audience.may_have_policies()):
            return
        try:
            if concerns_all(event, payload):
                self._audience.resync(everywhere=True)
            projects = projects_in(event, payload, self._project_of)
        except NotFoundException:
            return  # The port's deletion has a notification of its own.
        except Exception as error:
            LOG.warning("Left a %s to the next resync: %s", event, error)
            return
        for project in projects:
            if about_policy or self._audience.may_have_policies(project):
                self._audience.changed(project)

    def _look_up(self, port_id: str) -> str:
        if known := self._audience.project_of(port_id):
            return known
        network = self._connection.network
        found = listing.get(network, f"/ports/{port_id}", fields="project_id")
        return str(found["port"]["project_id"])


class Listener:
    def __init__(
        self, conf: cfg.ConfigOpts, connection: Connection, audience: Audience
    ) -> None:
        self._options = conf.serve
        self._transport = oslo_messaging.get_notification_transport(conf)
        self._endpoint = _Endpoint(connection, audience)
        self._server: Any = None

    def start(self) -> None:
        """Blocks for as long as the broker is away, and may be tried again."""
        options = self._options
        target = oslo_messaging.Target(
            exchange=options.notification_exchange, topic=options.notification_topic
        )
        # A listener whose start has failed would ignore a second start.
        server = oslo_messaging.get_notification_listener(
            self._transport, [target], [self._endpoint], pool=options.notification_pool
        )
        server.start()
        self._server = server

    def stop(self) -> None:
        if self._server:
            self._server.stop()
