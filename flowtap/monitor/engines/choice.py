"""Decide which programs a member runs."""

from flowtap.monitor.engines import suricata_inline
from flowtap.monitor.engines.base import Engine, Site
from flowtap.monitor.engines.gate import Gate, GatedZeek, LoneGate
from flowtap.monitor.engines.suricata import Suricata
from flowtap.monitor.engines.zeek import PassiveZeek
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import commands

NONE = "none"


def name(site: Site) -> str:
    """``[engine] name``, or what stands in for it when it is unset."""
    options = site.options
    if options.name:
        return str(options.name)
    # The operator's scripts may drop traffic, so a missing Zeek is an error if there
    # are any.
    is_wanted = options.program or options.zeek_scripts or not site.inline
    return PassiveZeek.name if is_wanted or commands.has(PassiveZeek.name) else NONE


def engines(site: Site, name: str) -> list[Engine]:
    """In the order in which they get a frame. An inline member's gate is the last."""
    if name == PassiveZeek.name:
        return [GatedZeek(site) if site.inline else PassiveZeek(site)]
    if name == NONE:
        if not site.inline:
            raise MonitorError(
                "[engine] name is none, but the monitor is passive and has no gate, so "
                "nothing would read its traffic; set it to zeek or suricata"
            )
        return [LoneGate(site)]
    if not site.inline:
        return [Suricata(site)]
    holds = suricata_inline.has_verdicts(site.options)
    return [(suricata_inline.HoldingSuricata if holds else Suricata)(site), Gate(site)]
