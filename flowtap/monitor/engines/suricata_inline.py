"""Suricata in front of the gate, for an operator whose rules stop traffic."""

import re
from pathlib import Path
from typing import Any

from flowtap.monitor.engines import suricata_config
from flowtap.monitor.engines.base import Answer, Site
from flowtap.monitor.engines.suricata import Suricata, require_files
from flowtap.monitor.engines.suricata_resets import Resets

# A rule's action, a rule that rewrites a packet, and a rate_filter's new action.
_VERDICT = re.compile(
    r"^[ \t]*(?:drop|reject)"
    r"|^[^#\n].*(?:;[ \t]*replace[ \t]*:|\bnew_action[ \t]+(?:drop|reject))",
    re.IGNORECASE | re.MULTILINE,
)
_THRESHOLD_FILE = re.compile(r"^threshold-file:[ \t]*[\"']?([^\s\"']+)", re.MULTILINE)
_USUAL_THRESHOLDS = "/etc/suricata/threshold.config"


def has_verdicts(options: Any) -> bool:
    """Whether the operator's rules can do what a reader of copies cannot."""
    require_files(options)
    named = _THRESHOLD_FILE.search(_text(options.suricata_config))
    files = [*options.suricata_rules, named[1] if named else _USUAL_THRESHOLDS]
    return any(_VERDICT.search(_text(name)) for name in files if Path(name).is_file())


def _text(name: str) -> str:
    return Path(name).read_text(errors="replace").replace("\\\n", "")


class HoldingSuricata(Suricata):
    holds = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._resets = Resets()
        self.exits = [lane for lane in self.lanes.names if lane in ("out", "tout")]

    def prepare(self) -> list[str]:
        lane, wiring = suricata_config.RESETS, self.site.wiring
        self._resets.start(wiring.near_end(lane), wiring.way_back())
        return [*super().prepare(), "--reject-dev", self.site.device(lane)]

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        self._resets.assign(self.assignments)
