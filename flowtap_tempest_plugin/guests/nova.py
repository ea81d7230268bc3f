"""Guests that are Nova's servers, reached by SSH at floating IPs."""

import shlex
from typing import Any

from tempest import config
from tempest.common import waiters
from tempest.lib.common.utils import test_utils

from flowtap_tempest_plugin.guests.interface import Shell

CONF = config.CONF


def obstacle() -> str | None:
    """Why this cloud cannot have such guests, if it cannot."""
    if not CONF.service_available.nova:
        return "Nova is not available"
    if not CONF.flowtap.image_ref:
        return "[flowtap] image_ref names no image with Python"
    if not CONF.network.public_network_id:
        return "[network] public_network_id is not set"
    return None


class NovaDriver:
    def __init__(self, scenario: Any) -> None:
        """``scenario`` is a running ``NetworkScenarioTest``."""
        self._scenario = scenario
        self._keypair = scenario.create_keypair()
        self._router_id = scenario.get_router()["id"]
        self._server_ids: dict[str, str] = {}

    def connect(self, subnet_id: str) -> None:
        routers = self._scenario.routers_client
        routers.add_router_interface(self._router_id, subnet_id=subnet_id)
        self._scenario.addCleanup(
            test_utils.call_and_ignore_notfound_exc,
            routers.remove_router_interface,
            self._router_id,
            subnet_id=subnet_id,
        )

    def boot(self, port_id: str, location: str | None) -> Shell:
        place = {"availability_zone": location} if location else {}
        server = self._scenario.create_server(
            image_id=CONF.flowtap.image_ref,
            flavor=CONF.flowtap.flavor_ref,
            key_name=self._keypair["name"],
            networks=[{"port": port_id}],
            **place,
        )
        self._server_ids[port_id] = server["id"]
        floating = self._scenario.create_floating_ip(server, port_id=port_id)
        ssh = self._scenario.get_remote_client(
            floating["floating_ip_address"],
            username=CONF.flowtap.image_ssh_user,
            private_key=self._keypair["private_key"],
            server=server,
        )
        return lambda words: str(ssh.exec_command(shlex.join(["sudo", "-n", *words])))

    def destroy(self, port_id: str) -> None:
        servers, server_id = self._scenario.servers_client, self._server_ids[port_id]
        servers.delete_server(server_id)
        waiters.wait_for_server_termination(servers, server_id)
