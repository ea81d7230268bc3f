"""A client, a server and an appliance, on which the scenarios put contracts."""

import ipaddress
import itertools
from typing import Any

from tempest import config
from tempest.scenario import manager

from flowtap_tempest_plugin.clients import Body
from flowtap_tempest_plugin.guests import nova
from flowtap_tempest_plugin.guests.command import CommandDriver
from flowtap_tempest_plugin.guests.guest import Guest, Message, Packet
from flowtap_tempest_plugin.guests.interface import Driver
from flowtap_tempest_plugin.tests import base

CONF = config.CONF

WATCHED_PORT, OTHER_PORT = 8001, 8002
#: The server listens here too, but its security group does not allow it.
CLOSED_PORT = 8003

_ANSWER_SECONDS = 30
_SILENCE_SECONDS = 2


class TrafficTest(base.FlowTapTest, manager.NetworkScenarioTest):
    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if CONF.flowtap.guest_driver == "nova" and (obstacle := nova.obstacle()):
            raise cls.skipException(obstacle)

    def setUp(self) -> None:
        super().setUp()
        self.driver = self._driver()
        self._locations = itertools.cycle(CONF.flowtap.guest_locations or [None])
        self._cidrs = ipaddress.ip_network(CONF.network.project_network_cidr).subnets(
            new_prefix=CONF.network.project_network_mask_bits
        )
        inside = {"network_id": self._network(), "security_groups": [self._group()]}
        self.server = self._guest(**inside)
        # On a network of its own, so that only a contract brings it the others' frames.
        self.appliance = self._guest(
            network_id=self._network(), port_security_enabled=False
        )
        self.client = self._guest(**inside)
        self.server.serve([WATCHED_PORT, OTHER_PORT, CLOSED_PORT])
        self.wait_until_passes(Message("udp", WATCHED_PORT, "hello"))

    def _driver(self) -> Driver:
        if CONF.flowtap.guest_driver == "nova":
            return nova.NovaDriver(self)
        return CommandDriver(CONF.flowtap, CONF.network.build_timeout, self.addCleanup)

    def _network(self) -> str:
        network_id = self.user.network()
        subnet = self.user.subnets.create_subnet(
            network_id=network_id, ip_version=4, cidr=str(next(self._cidrs))
        )["subnet"]
        self.driver.connect(subnet["id"])
        return network_id

    def _group(self) -> str:
        group_id: str = self.create_empty_security_group()["id"]
        for protocol, first, last in [
            ("tcp", 22, 22),
            ("tcp", WATCHED_PORT, OTHER_PORT),
            ("udp", WATCHED_PORT, OTHER_PORT),
        ]:
            self.security_group_rules_client.create_security_group_rule(
                security_group_id=group_id,
                direction="ingress",
                protocol=protocol,
                port_range_min=first,
                port_range_max=last,
            )
        return group_id

    def _guest(self, **attributes: Any) -> Guest:
        port = self.user.ports.show_port(self.user.port(**attributes))["port"]
        shell = self.driver.boot(port["id"], next(self._locations))
        address = port["fixed_ips"][0]["ip_address"]
        return Guest(port["id"], port["mac_address"], address, shell)

    def tap(self, **attributes: Any) -> Body:
        """A working contract on what is sent to the server, and on its replies."""
        contract = self.user.contract(
            src_port_id=self.server.port_id, direction="ingress", **attributes
        )
        return self.wait_for_status(contract, "ACTIVE")

    def wait_for_status(self, contract: Body, status: str) -> Body:
        return self.wait_for(
            f"the contract to be {status}",
            lambda: self.user.show(contract),
            lambda seen: seen["status"] == status,
        )

    def wait_for_count(self, contract: Body, least: int, *keys: str) -> None:
        def look() -> Any:
            count = self.user.contracts.show_stats(contract["id"])["stats"]
            for key in keys:
                count = count[key]
            return count

        self.wait_for(f"{least} in {'.'.join(keys)}", look, lambda seen: seen >= least)

    def wait_until_passes(self, message: Message) -> None:
        self.wait_for(
            f"an answer to {message}",
            lambda: self.client.send(self.server, [message], _SILENCE_SECONDS),
            bool,
        )
        self.server.words()

    def assert_pass(self, *messages: Message) -> None:
        """The server gets each once, and nothing else; the client gets the replies."""
        words = [message.word for message in messages]
        answered = self.client.send(self.server, messages, _ANSWER_SECONDS)
        self.assertEqual(words, answered)
        self.assertEqual(words, self.server.words())

    def assert_blocked(self, *messages: Message) -> None:
        self.assertEmpty(self.client.send(self.server, messages, _SILENCE_SECONDS))
        # This takes no contract's path, and shows that the server does listen.
        self.assert_pass(Message("udp", OTHER_PORT, "control"))

    def packets_up_to(self, word: str) -> list[Packet]:
        """All that the appliance has got, once it has got that word."""
        packets: list[Packet] = []

        def look() -> list[Packet]:
            packets.extend(self.appliance.packets())
            return packets

        return self.wait_for(
            f"{word} at the appliance", look, lambda seen: word in words_in(seen)
        )


def words_in(packets: list[Packet]) -> list[str]:
    return [packet.word for packet in packets if packet.word]
