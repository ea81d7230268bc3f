"""A switch in memory, with the calls of `Switch` that change or count flows."""

import struct

from os_ken.ofproto import ofproto_v1_3 as ofp

from flowtap_agent.compile.pipeline import COOKIE, FIRST_TABLE, Table
from flowtap_agent.switch import wire
from flowtap_agent.switch.connection import Refused, SwitchError
from flowtap_agent.switch.flow_stats import FlowStats


def as_dumped(flow, meter=None, cookie=COOKIE):
    """A flow's entry in a dump, after 7 packets of 100 bytes."""
    fixed = ofp.OFP_FLOW_MOD_SIZE - ofp.OFP_HEADER_SIZE - ofp.OFP_MATCH_SIZE
    rest = wire.Encoder(FIRST_TABLE).add(flow, meter, False)[fixed:]
    length = ofp.OFP_FLOW_STATS_0_SIZE + len(rest)
    head = length, flow.table, 1, 2, flow.priority, 3, 4, 0, cookie, 7, 700
    return struct.pack(ofp.OFP_FLOW_STATS_0_PACK_STR, *head) + rest


class MemorySwitch:
    def __init__(self, most_meters=10):
        self.datapath = object()
        self.flows, self.meters, self.silent = {}, {}, set()
        #: It refuses any bundle that has one of these flows.
        self.unwelcome = set()
        #: It carries out the next bundle, and its answer is lost.
        self.loses_answer = False
        self.is_gone = False
        self.bundles = []
        self._most_meters = most_meters

    def restart(self):
        self.datapath, self.flows, self.meters = object(), {}, {}

    def commit(self, delete, add, meters, reset_counts=True):
        self.rehearse(add)
        self.bundles.append((delete and set(delete), set(add)))
        for flow in list(self.flows) if delete is None else delete:
            del self.flows[flow]
        self.flows |= {flow: flow.max_kbps and meters[flow] for flow in add}
        if self.loses_answer:
            self.loses_answer = False
            raise SwitchError("no answer")

    def rehearse(self, flows):
        if self.unwelcome.intersection(flows):
            raise Refused("unwelcome")

    def set_groups(self, wanted):
        self.has_groups = wanted

    def count_flows(self):
        return len(self.flows)

    def dump(self, table, match=()):
        for flow, meter in self.flows.items() if table == Table.METER else ():
            if meter:
                yield FlowStats.parser(as_dumped(flow, meter), 0)

    def max_meter(self):
        return self._most_meters

    def meter_stats(self):
        return dict.fromkeys(self.meters)

    def add_meter(self, number, kbps, burst_kb, of_frames):
        assert number not in self.meters
        self.meters[number] = kbps

    def delete_meter(self, number):
        # A real switch would delete the meter's flows with it.
        assert number not in self.flows.values()
        self.meters.pop(number, None)

    def silent_ports(self):
        return set(self.silent)

    def set_silent(self, ofports, silent):
        if self.is_gone:
            raise SwitchError("not connected")
        self.silent = self.silent | {*ofports} if silent else self.silent - {*ofports}
