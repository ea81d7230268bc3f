"""Bring the switch from the flows that it has to those that it should have."""

import collections
from collections.abc import Collection, Hashable, Mapping

from oslo_log import log as logging

from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.switch import counters
from flowtap_agent.switch.connection import Refused, Switch

LOG = logging.getLogger(__name__)

Sections = Mapping[Hashable, frozenset[SwitchFlow]]

# A meter's bucket holds this much of a second, and at least one offloaded frame.
_BURST_SECONDS = 0.25
_LEAST_BURST_KB = 600


def _has_batches(sections: Sections) -> bool:
    """Only the section of a local VLAN, whose key is its number, can have any."""
    vlans = (flows for key, flows in sections.items() if isinstance(key, int))
    return any(flow.table == Table.BATCH for flows in vlans for flow in flows)


class Reconciler:
    """Every change is one atomic bundle, so no frame meets half of it."""

    def __init__(self, ledger: counters.Ledger) -> None:
        self._ledger = ledger
        self._installed: Sections | None = None
        """None when we cannot be sure."""
        self._uses: collections.Counter[SwitchFlow] = collections.Counter()
        """How many sections want each installed flow."""
        self._datapath: object = None
        self._meters: dict[SwitchFlow, int] = {}
        self._spent_meters: set[int] = set()
        """Those of replaced flows. They outlast a rewrite that gets no answer."""
        self._refused: dict[Hashable, frozenset[SwitchFlow]] = {}
        self.rewrites = self.commits = 0

    @property
    def flow_count(self) -> int:
        return len(self._uses)

    def is_current(self, switch: Switch) -> bool:
        """Whether we know what this switch holds."""
        return self._installed is not None and switch.datapath is self._datapath

    def apply(self, switch: Switch, wanted: Sections) -> set[Hashable]:
        """Return the sections that the switch refused, which stay as they were."""
        installed = self._installed if self.is_current(switch) else None
        if switch.datapath is not self._datapath:
            self._meters, self._spent_meters = {}, set()
        self._installed, self._datapath = None, switch.datapath
        self._refused = {
            key: flows
            for key, flows in self._refused.items()
            if installed is not None and wanted.get(key) is flows
        }
        try:
            self._installed = self._write(switch, installed, wanted)
        except Refused:
            # One project's contract must not hold up everybody else's.
            self._find_refused(switch, installed or {}, wanted)
            self._installed = self._write(switch, installed, wanted)
        return set(self._refused)

    def _find_refused(
        self, switch: Switch, installed: Sections, wanted: Sections
    ) -> None:
        for key, flows in wanted.items():
            try:
                if flows is not installed.get(key):
                    switch.rehearse(flows)
            except Refused as error:
                LOG.error("Open vSwitch refuses the flows of %s: %s", key, error)
                self._refused[key] = flows

    def _write(
        self, switch: Switch, installed: Sections | None, wanted: Sections
    ) -> Sections:
        kept = {key: (installed or {}).get(key, frozenset()) for key in self._refused}
        sections = {**wanted, **kept}
        has_batches = _has_batches(sections)
        is_news = installed is None or has_batches != _has_batches(installed)
        if is_news and has_batches:
            switch.set_groups(True)
        if installed is None:
            self._rewrite(switch, sections)
        else:
            self._update(switch, installed, sections)
        if is_news and not has_batches:
            switch.set_groups(False)
        return sections

    def _update(self, switch: Switch, installed: Sections, wanted: Sections) -> None:
        change: collections.Counter[SwitchFlow] = collections.Counter()
        for key in installed.keys() | wanted.keys():
            before, after = installed.get(key, ()), wanted.get(key, ())
            if before is not after:
                change.update(after)
                change.subtract(before)
        uses = {flow: self._uses[flow] + n for flow, n in change.items() if n}
        delete = {flow for flow, count in uses.items() if not count}
        add = [flow for flow in uses if flow not in self._uses]
        if delete or add:
            last_counts = counters.read(switch, delete, self._meters)
            self._commit(switch, delete, add)
            self._ledger.close(last_counts)
        for flow, count in uses.items():
            self._uses[flow] = count
        for flow in delete:
            del self._uses[flow]
        for flow in delete & self._meters.keys():
            switch.delete_meter(self._meters.pop(flow))

    def _rewrite(self, switch: Switch, wanted: Sections) -> None:
        """Replace what is there: an earlier agent's flows, some of ours, or none."""
        flows = collections.Counter(flow for part in wanted.values() for flow in part)
        found = {
            counters.key_in_switch(stats): instruction.meter_id
            for stats in switch.dump(Table.METER)
            for instruction in stats.instructions
            if hasattr(instruction, "meter_id")
        }
        inherited = {
            flow: found[counters.key(flow)]
            for flow in flows
            if flow.max_kbps and counters.key(flow) in found
        }
        last_counts = counters.read(switch, flows, inherited)
        self._spent_meters |= {*found.values(), *self._meters.values()}
        self._meters = {}
        self._commit(switch, None, flows)
        self._uses = flows
        self._ledger.restart(last_counts, flows)
        for number in self._spent_meters - set(self._meters.values()):
            switch.delete_meter(number)
        self._spent_meters = set()
        self.rewrites += 1
        LOG.info("FlowTap wrote all its %d flows", len(flows))

    def _commit(
        self,
        switch: Switch,
        delete: Collection[SwitchFlow] | None,
        add: Collection[SwitchFlow],
    ) -> None:
        metered = [flow for flow in add if flow.max_kbps]
        try:
            if metered:
                self._add_meters(switch, metered)
            switch.commit(delete, add, self._meters)
            self.commits += 1
        except Refused:
            for flow in self._meters.keys() & metered:
                switch.delete_meter(self._meters.pop(flow))
            raise

    def _add_meters(self, switch: Switch, flows: list[SwitchFlow]) -> None:
        # Neutron's QoS has meters too, under random numbers.
        taken = switch.meter_stats()
        free = (n for n in range(switch.max_meter(), 0, -1) if n not in taken)
        for flow in flows:
            assert flow.max_kbps is not None
            number = next(free, None)
            if number is None:
                raise Refused("the switch has no meter left for max_kbps")
            burst = max(int(flow.max_kbps * _BURST_SECONDS), _LEAST_BURST_KB)
            switch.add_meter(number, flow.max_kbps, burst, flow.counts_frames)
            self._meters[flow] = number

    def audit(self, switch: Switch) -> bool:
        """Return whether all is well; if not, the next `apply` rewrites the switch."""
        if not self.is_current(switch):
            return False
        found = switch.count_flows()
        if found != self.flow_count:
            LOG.warning(
                "The switch has %d of FlowTap's %d flows", found, self.flow_count
            )
            self._installed = None
        return self._installed is not None

    def refresh(self, switch: Switch) -> None:
        """Undo edits to our flows' actions, which `audit` cannot see."""
        switch.commit((), self._uses, self._meters, reset_counts=False)

    def renew(self, switch: Switch, flow: SwitchFlow) -> None:
        """Start the time of a flow anew, if it is installed."""
        if flow in self._uses:
            switch.commit((), [flow], {})

    def offered(
        self, switch: Switch, flows: Collection[SwitchFlow]
    ) -> dict[SwitchFlow, int]:
        """The frames that have come to the meter of each. Any thread may ask."""
        stats, meters = switch.meter_stats(), self._meters
        found = ((flow, stats.get(meters.get(flow, 0))) for flow in flows)
        return {flow: meter.packet_in_count for flow, meter in found if meter}

    def read_counters(self, switch: Switch) -> None:
        self._ledger.record(counters.read(switch, self._uses, self._meters))
