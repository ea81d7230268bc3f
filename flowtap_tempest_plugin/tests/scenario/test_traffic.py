"""Forwards and redirects, judged by what the guests receive."""

from tempest.lib import decorators

from flowtap_tempest_plugin.guests.guest import Message, Packet
from flowtap_tempest_plugin.tests.scenario import traffic
from flowtap_tempest_plugin.tests.scenario.traffic import (
    CLOSED_PORT,
    OTHER_PORT,
    WATCHED_PORT,
    words_in,
)


def watched(word: str) -> Message:
    return Message("udp", WATCHED_PORT, word)


def exchange(word: str, vlan_id: int | None = None) -> list[Packet]:
    """A watched message and its reply, as the appliance gets them."""
    words = word, f"{word}.reply"
    return [Packet("udp", WATCHED_PORT, each, vlan_id) for each in words]


class ContractTrafficTest(traffic.TrafficTest):
    @decorators.idempotent_id("88a26f64-1b7f-476e-bfa8-8e4b55ad9a85")
    def test_forward_copies_exactly_the_matching_flows(self) -> None:
        self.appliance.watch(self.server)
        self.assert_pass(watched("before"))
        contract = self.tap(
            dst_port_id=self.appliance.port_id, flow=f"udp; tp_dst = {WATCHED_PORT}"
        )
        self.assert_pass(
            watched("first"),
            Message("udp", OTHER_PORT, "other-port"),
            Message("tcp", WATCHED_PORT, "other-protocol"),
            watched("last"),
        )
        self.assertEqual(
            exchange("first") + exchange("last"), self.packets_up_to("last.reply")
        )
        self.wait_for_count(contract, 2, "ingress", "packets")
        self.wait_for_count(contract, 2, "egress", "packets")

        ssh_and_watched = f"tcp; tp_dst = {{22, {WATCHED_PORT}}}"
        self.user.edit(contract, flow="tcp", exclude=[ssh_and_watched])
        self.wait_for_status(contract, "ACTIVE")
        self.assert_pass(
            watched("no-longer"),
            Message("tcp", WATCHED_PORT, "excluded"),
            Message("tcp", OTHER_PORT, "stream"),
        )
        packets = self.packets_up_to("stream.reply")
        self.assertEqual({"stream", "stream.reply"}, set(words_in(packets)))
        self.assertEqual({("tcp", OTHER_PORT)}, {each[:2] for each in packets})

        # Copying a flow does not open the security group to it.
        self.assert_blocked(Message("tcp", CLOSED_PORT, "closed"))

    @decorators.idempotent_id("add7313f-2f27-403d-b692-4f6ae85c65ae")
    def test_redirect_passes_only_through_the_appliance(self) -> None:
        self.assert_pass(watched("forbidden-but-unwatched"))
        self.appliance.relay(self.server, forbidden="forbidden")
        contract = self.tap(
            dst_port_id=self.appliance.port_id,
            action="redirect",
            flow=f"tp_dst = {{{WATCHED_PORT}, {CLOSED_PORT}}}",
        )
        vlan_id = contract["vlan_id"]
        self.assert_pass(Message("udp", OTHER_PORT, "direct"), watched("allowed"))
        self.assertEqual(
            exchange("allowed", vlan_id), self.packets_up_to("allowed.reply")
        )
        self.assert_blocked(watched("forbidden"))
        self.assertEqual(["forbidden"], words_in(self.packets_up_to("forbidden")))
        self.assert_pass(Message("tcp", WATCHED_PORT, "stream"))
        self.assertIn("stream", words_in(self.packets_up_to("stream.reply")))
        # The appliance's consent does not open the security group.
        self.assert_blocked(Message("udp", CLOSED_PORT, "closed"))

        self.appliance.stop()
        self.assert_blocked(watched("silent"), Message("tcp", WATCHED_PORT, "silent"))

        # Since Neutron 29, only Nova may delete a port that a server has.
        self.driver.destroy(self.appliance.port_id)
        self.user.ports.delete_port(self.appliance.port_id)
        self.wait_for_status(contract, "DOWN")
        self.wait_for(
            "the node to count frames that have no destination",
            lambda: self._drops_after_sending(contract["id"]),
            bool,
        )

        self.user.contracts.delete_contract(contract["id"])
        self.wait_until_passes(watched("forbidden-but-free"))

    def _drops_after_sending(self, contract_id: str) -> int:
        self.assert_blocked(watched("orphaned"))
        stats = self.user.contracts.show_stats(contract_id)["stats"]
        return int(stats["ingress"]["dropped"]["no_monitor"])

    @decorators.idempotent_id("3440bcaf-e71f-480d-9214-53631f9b2aa8")
    def test_monitor_without_a_live_member_obeys_failure_mode(self) -> None:
        self.appliance.relay(self.server, forbidden="forbidden")
        monitor = self.user.monitor(mode="inline")
        self.user.member(monitor, port_id=self.appliance.port_id)
        contract = self.tap(
            monitor_id=monitor["id"],
            action="redirect",
            flow=f"udp; tp_dst = {WATCHED_PORT}",
        )
        self.assert_pass(watched("allowed"))
        self.assertEqual(
            exchange("allowed", contract["vlan_id"]),
            self.packets_up_to("allowed.reply"),
        )

        self.appliance.stop()
        self.wait_for_status(contract, "DOWN")
        self.assert_blocked(watched("closed"))
        self.wait_for_count(contract, 1, "ingress", "dropped", "no_monitor")

        self.user.edit(contract, failure_mode="open")
        self.wait_until_passes(watched("forbidden-but-open"))
        self.wait_for_count(contract, 1, "ingress", "bypassed")

        self.appliance.relay(self.server, forbidden="forbidden")
        self.wait_for_status(contract, "ACTIVE")
        self.assert_blocked(watched("forbidden"))
        self.assert_pass(watched("again"))
