"""Tell when a port that is in use loses a project's last redirect or isolation."""

from collections.abc import Iterator
from typing import Any

from flowtap.model.alert import Severity, Verdict
from flowtap.model.contract import UNINSPECTED, Action
from flowtap.server.core.watch import Contract, Watch
from flowtap.server.core.world import NeutronPort

RULE = "unprotected"
_WORDS = {Action.REDIRECT: "inspected", Action.ISOLATE: "restricted"}


def alerts(old: Watch, new: Watch, port: NeutronPort) -> Iterator[dict[str, Any]]:
    if port.host is None:
        return
    now = _protecting(new)
    for project_id, contract in _protecting(old).items():
        if project_id not in now:
            yield {
                "project_id": project_id,
                "port_id": port.id,
                "monitor_id": contract.monitor_id,
                "rule": RULE,
                "severity": Severity.HIGH.value,
                "verdict": Verdict.LOGGED.value,
                "detail": "The port's traffic is no longer "
                f"{_WORDS[contract.terms.action]}: contract "
                f"{contract.id} {_fate(contract, new)}.",
            }


def _protecting(watch: Watch) -> dict[str, Contract]:
    return {
        contract.project_id: contract
        for contract in watch.contracts
        if contract.admin_state_up
        and contract.terms.action in _WORDS
        and not watch.progress[contract.id].status_detail.endswith(UNINSPECTED)
    }


def _fate(old: Contract, watch: Watch) -> str:
    new = next((each for each in watch.contracts if each.id == old.id), None)
    if new is None:
        return "was deleted"
    if not new.admin_state_up:
        return "was disabled"
    return (
        "has failed open" if new.terms.action is Action.REDIRECT else "only copies now"
    )
