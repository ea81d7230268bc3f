"""Suricata inline, which also enforces the projects' rules that it can."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from flowtap.monitor import suricata_rules
from flowtap.monitor.engines.base import Answer, Pulse, Record, Site
from flowtap.monitor.engines.suricata import Suricata
from flowtap.monitor.suricata_rules import alerts, screen, tenants
from flowtap.monitor.suricata_rules.resets import Resets
from flowtap.monitor.wiring import Wiring

LOG = logging.getLogger(__name__)

_RESETS = "rst"
_RETRY_SECONDS = 2


class InlineSuricata(Suricata):
    capabilities = suricata_rules.CAPABILITIES

    def __init__(self, site: Site, wiring: Wiring) -> None:
        super().__init__(site)
        self.lanes = self.lanes._replace(held=[_RESETS], screened=True)
        self._wiring = wiring
        self._resets = Resets()
        self._by_tag: Mapping[int, Mapping[str, Any]] = {}
        self._tenants: tenants.Tenants | None = None
        self._screened: Mapping[int, screen.Admission] = {}
        self._loader = threading.Thread()
        self._retry_at = 0.0
        self._counts = (0, 0)

    def configuration(self) -> dict[str, Any]:
        return super().configuration() | tenants.SETTINGS

    def prepare(self) -> list[str]:
        options = self.options
        self._tenants = tenants.Tenants(
            self.directory / "tenants", options.suricata_config, options.suricata_rules
        )
        self._loader = threading.Thread()
        self._screen()
        self._resets.start(self._wiring.near_end(_RESETS), self._wiring.way_back())
        return [*super().prepare(), "--reject-dev", self.site.device(_RESETS)]

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        self._by_tag = {one["vlan_id"]: one for one in self.assignments}
        self._resets.macs = {
            tag: bytes.fromhex(one["mac_address"].replace(":", ""))
            for tag, one in self._by_tag.items()
        }
        self._screen()

    def pulse(self) -> Pulse | None:
        assert self._tenants
        # It answers one command at a time, and a load has a time limit of its own.
        self.counts_every_frame = not self._loader.is_alive()
        if self.counts_every_frame:
            if not (pulse := super().pulse()):
                return None
            self._counts = pulse.packets, pulse.drops
        # In this order, so that what is said to be loaded has been let through.
        has_work = self._tenants.note(self.assignments)
        loaded = self._tenants.loaded(self.assignments)
        refused = self._tenants.loaded(self.assignments, succeeded=False)
        self._screen()
        if has_work and self.counts_every_frame and time.monotonic() >= self._retry_at:
            arguments = (self._tenants, self.assignments)
            self._loader = threading.Thread(
                target=self._load, args=arguments, daemon=True
            )
            self._loader.start()
        return Pulse(time.monotonic(), *self._counts, loaded, refused)

    def alert(self, log: str, record: Record) -> Record | None:
        assignment = self._by_tag.get(record["vlan"][0])
        return alerts.read(record, assignment) if assignment else None

    def _load(
        self, run: tenants.Tenants, assignments: Sequence[Mapping[str, Any]]
    ) -> None:
        try:
            with self.commands(self.options.start_timeout) as call:
                run.load(assignments, call)
        except (OSError, ValueError) as error:
            LOG.error("Cannot give Suricata the projects' rules: %s", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _screen(self) -> None:
        admitted = {}
        if self._tenants:
            self._tenants.note(self.assignments)
            admitted = self._tenants.admitted(self.assignments)
        if admitted != self._screened:
            self._wiring.screen(screen.rules(admitted))
            self._screened = admitted
