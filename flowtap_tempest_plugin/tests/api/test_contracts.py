"""Contracts and their statistics, as a project's member uses them."""

from tempest.lib import decorators, exceptions

from flowtap_tempest_plugin.tests import base
from flowtap_tempest_plugin.tests.actor import ids, new_name


class ContractsTest(base.FlowTapTest):
    @decorators.attr(type="smoke")
    @decorators.idempotent_id("6dfd82a7-fc54-443b-8df9-b44fcc39bc8e")
    def test_create_show_list_delete(self) -> None:
        src, dst = self.user.port(), self.user.port()
        contract = self.user.contract(src_port_id=src, dst_port_id=dst)
        self.assert_has(
            contract,
            project_id=self.user.project_id,
            src_port_id=src,
            dst_port_id=dst,
            monitor_id=None,
            flow="",
            exclude=[],
            action="forward",
            direction="both",
            replies=True,
            delivery="plain",
            vlan_id=None,
            order=100,
            failure_mode="closed",
            provider=False,
            admin_state_up=True,
            status="DOWN",
        )
        self.assertIn("not bound", contract["status_detail"])
        self.assertEqual(contract, self.user.show(contract))
        self.assertIn(contract["id"], self.user.contract_ids())

        self.user.contracts.delete_contract(contract["id"])
        self.assertRaises(exceptions.NotFound, self.user.show, contract)
        self.assertNotIn(contract["id"], self.user.contract_ids())

    @decorators.idempotent_id("d88a3d7e-d738-4241-accb-c36dd3a4bcce")
    def test_update(self) -> None:
        contract = self.user.contract()
        changes = {
            "name": "renamed",
            "description": "Web traffic",
            "dst_port_id": self.user.port(),
            "flow": "nw_proto = TCP",
            "exclude": ["nw_proto = TCP; tp_dst = 22"],
            "direction": "ingress",
            "replies": False,
            "delivery": "mac-rewrite",
            "order": 7,
            "snaplen": 128,
            "max_kbps": 1000,
            "admin_state_up": False,
        }
        updated = self.user.edit(contract, **changes)
        self.assert_has(self.user.show(contract), **changes)
        self.assertGreater(updated["revision_number"], contract["revision_number"])

    @decorators.idempotent_id("5da520b1-6ce1-4691-8edf-79e1ae4dbc3c")
    def test_update_honours_if_match(self) -> None:
        contract = self.user.contract()
        revision = contract["revision_number"]
        self.user.edit(contract, if_revision=revision, name="first")
        self.assertRaises(
            exceptions.PreconditionFailed,
            self.user.edit,
            contract,
            if_revision=revision,
            name="second",
        )
        self.assert_has(self.user.show(contract), name="first")

    @decorators.idempotent_id("873582f5-1156-4a63-a98e-4a4fce4a03a4")
    def test_filter_is_returned_in_canonical_form(self) -> None:
        contract = self.user.contract(flow="tp_dst=0x50,tcp")
        self.assert_has(contract, flow="nw_proto = TCP; tp_dst = 80")

    @decorators.idempotent_id("34533309-ec09-486a-8af2-890230529b11")
    def test_redirects_to_one_port_get_different_vlans(self) -> None:
        dst = self.user.port()
        one = self.user.contract(dst_port_id=dst, action="redirect")
        other = self.user.edit(self.user.contract(dst_port_id=dst), action="redirect")
        for contract in (one, other):
            self.assert_has(contract, delivery="vlan", failure_mode="closed")
            self.assertIn(contract["vlan_id"], range(1, 4095))
        self.assertNotEqual(one["vlan_id"], other["vlan_id"])

    @decorators.idempotent_id("094f03d7-879c-46c7-99fe-9676b31bea98")
    def test_bulk_create_sort_page_and_filter(self) -> None:
        ends = {"src_port_id": self.user.port(), "dst_port_id": self.user.port()}
        owner = new_name("owner")
        # They go with their source.
        made = self.user.contracts.create_contracts(
            [{**ends, "owner": owner, "name": name} for name in "cab"]
        )["flowtaps"]
        c, a, b = ids(made)
        self.user.contract(**ends, name="a")

        by_name = {"owner": owner, "sort_key": "name", "sort_dir": "asc"}
        self.assertEqual([a, b, c], self.user.contract_ids(**by_name))
        self.assertEqual([a, b], self.user.contract_ids(**by_name, limit=2))
        self.assertEqual([c], self.user.contract_ids(**by_name, limit=2, marker=b))
        found = self.user.contracts.list_contracts(owner=owner, name="a", fields="id")
        self.assertEqual([{"id": a}], found["flowtaps"])

    @decorators.idempotent_id("d53eac88-9ab1-4d53-8ce4-6acad35fbe00")
    def test_tags(self) -> None:
        contract, tag = self.user.contract(), new_name("tag")
        self.user.contract(src_port_id=contract["src_port_id"])
        self.user.contracts.replace_tags(contract["id"], [tag, "kept"])
        self.assertEqual([contract["id"]], self.user.contract_ids(tags=tag))
        self.user.contracts.delete_tag(contract["id"], tag)
        self.assert_has(self.user.show(contract), tags=["kept"])

    @decorators.idempotent_id("c4b92f30-3886-4818-9d6a-cf25ecb89317")
    def test_stats_start_at_zero(self) -> None:
        stats = self.user.contracts.show_stats(self.user.contract()["id"])["stats"]
        for direction in ("ingress", "egress"):
            counts = stats[direction]
            self.assert_has(counts, packets=0, bytes=0, bypassed=0)
            self.assert_has(
                counts["dropped"], no_monitor=0, rate_limit=0, vlan_tagged=0
            )

    @decorators.idempotent_id("9ed75b90-5f32-4eec-974a-ee951f7edcfe")
    def test_contract_goes_with_its_source(self) -> None:
        contract = self.user.contract()
        self.user.ports.delete_port(contract["src_port_id"])
        self.assertRaises(exceptions.NotFound, self.user.show, contract)

    @decorators.idempotent_id("92dad2f8-0e4d-4228-897d-20fee1f26fbc")
    def test_contract_outlives_its_destination(self) -> None:
        contract = self.user.contract(action="redirect")
        self.user.ports.delete_port(contract["dst_port_id"])
        orphan = self.user.show(contract)
        self.assert_has(orphan, status="DOWN")
        self.assertIn("deleted", orphan["status_detail"])
        successor = self.user.port()
        self.user.edit(contract, dst_port_id=successor)
        self.assert_has(self.user.show(contract), dst_port_id=successor)
