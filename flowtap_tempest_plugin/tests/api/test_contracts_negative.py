"""Contracts that are refused with their cause, and leave nothing behind."""

from typing import Any

from tempest.lib import decorators
from tempest.lib.common.utils import data_utils
from tempest.lib.exceptions import BadRequest, Conflict, NotFound

from flowtap_tempest_plugin.tests import base


class ContractsNegativeTest(base.FlowTapTest):
    def setUp(self) -> None:
        super().setUp()
        self.src, self.dst = self.user.port(), self.user.port()
        self.ends = {"src_port_id": self.src, "dst_port_id": self.dst}

    def refused(self, error: type[Exception], cause: str, **attributes: Any) -> None:
        before = self.user.contract_ids()
        self.assert_refused(error, cause, self.user.contract, **self.ends | attributes)
        self.assertEqual(before, self.user.contract_ids())

    @decorators.attr(type="negative")
    @decorators.idempotent_id("bbfcf6bb-2292-4c75-89a8-c51de37d0c76")
    def test_bad_filter(self) -> None:
        self.refused(BadRequest, "tp_dst", flow="tcp; tp_dts = 80")
        self.refused(BadRequest, "70000", flow="tp_dst = 70000")
        self.refused(BadRequest, "exclude", exclude=["nw_src = nowhere"])

    @decorators.attr(type="negative")
    @decorators.idempotent_id("6d5c31af-a7a0-44f4-9494-6acd3fccc7d4")
    def test_bad_values(self) -> None:
        for name, value in [
            ("action", "drop"),
            ("direction", "sideways"),
            ("delivery", "post"),
            ("order", 1000),
            ("snaplen", 63),
            ("replies", "perhaps"),
            ("status", "ACTIVE"),
            ("src_port_id", "web"),
        ]:
            self.refused(BadRequest, name, **{name: value})

    @decorators.attr(type="negative")
    @decorators.idempotent_id("7aaa6635-f900-450f-923a-5adf8b40d15d")
    def test_attributes_that_do_not_fit_the_action(self) -> None:
        self.refused(BadRequest, "snaplen", action="redirect", snaplen=128)
        self.refused(BadRequest, "max_kbps", action="redirect", max_kbps=1000)
        self.refused(BadRequest, "delivery", action="redirect", delivery="plain")
        self.refused(BadRequest, "failure_mode", failure_mode="open")

    @decorators.attr(type="negative")
    @decorators.idempotent_id("b6211d60-1601-4a7e-8283-52b4e3d72d07")
    def test_not_exactly_one_destination(self) -> None:
        self.refused(BadRequest, "monitor_id", dst_port_id=None)
        self.refused(BadRequest, "monitor_id", monitor_id=self.user.monitor()["id"])
        self.refused(BadRequest, "dst_port_id", dst_port_id=self.src)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("f1c774ca-177e-49c1-b8ac-7d2758568662")
    def test_unknown_ends(self) -> None:
        unknown = data_utils.rand_uuid()
        self.refused(NotFound, "src_port_id", src_port_id=unknown)
        self.refused(NotFound, "dst_port_id", dst_port_id=unknown)
        self.refused(NotFound, "monitor_id", dst_port_id=None, monitor_id=unknown)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("f290f8e8-4930-4f2a-9fcd-288d9000fe1a")
    def test_port_that_bypasses_the_switch(self) -> None:
        port = self.user.port(**{"binding:vnic_type": "direct"})
        self.refused(BadRequest, "direct", src_port_id=port)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("e5466da0-fae3-4ec7-93f9-78422e144aa0")
    def test_redirect_to_a_smaller_mtu(self) -> None:
        narrow = self.user.port(network_id=self.user.network(mtu=1280))
        self.refused(BadRequest, "MTU", action="redirect", dst_port_id=narrow)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("c68be9f9-fd32-46f1-9afd-78fac5555579")
    def test_conflicts_with_another_contract(self) -> None:
        self.user.contract(**self.ends)
        self.refused(Conflict, "action", action="redirect")
        self.refused(Conflict, "order", order=5)
        third = self.user.port()
        self.refused(Conflict, self.dst, src_port_id=self.dst, dst_port_id=third)

    @decorators.attr(type="negative")
    @decorators.idempotent_id("d590bc90-0540-4a2a-9d90-58659e830c97")
    def test_bulk_create_is_all_or_none(self) -> None:
        contracts = [self.ends, self.ends | {"dst_port_id": data_utils.rand_uuid()}]
        self.assertRaises(NotFound, self.user.contracts.create_contracts, contracts)
        self.assertEmpty(self.user.contract_ids(src_port_id=self.src))

    @decorators.attr(type="negative")
    @decorators.idempotent_id("3b4c0994-0b27-4d7c-b3e7-271edade1650")
    def test_refused_update_changes_nothing(self) -> None:
        contract = self.user.contract(**self.ends)
        for name, value in [
            ("src_port_id", self.user.port()),
            ("owner", "someone"),
            ("flow", "tp_dts = 80"),
        ]:
            changes = {"name": "changed", name: value}
            self.assert_refused(BadRequest, name, self.user.edit, contract, **changes)
        self.assertEqual(contract, self.user.show(contract))

    @decorators.attr(type="negative")
    @decorators.idempotent_id("20ac3ada-a883-412a-9982-2d2a47324531")
    def test_unknown_contract(self) -> None:
        client, unknown = self.user.contracts, data_utils.rand_uuid()
        for call in (client.show_contract, client.show_stats, client.delete_contract):
            self.assertRaises(NotFound, call, unknown)
        self.assertRaises(NotFound, client.update_contract, unknown, name="new")
