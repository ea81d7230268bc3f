"""Turn what a policy enforces into what only watches."""

import dataclasses
import functools
import json
from collections.abc import Iterable

from flowtap.model import rules
from flowtap.model.contract import Action, FailureMode
from ftc.compile.contract import Contract, Uncovered, rules_text
from ftc.compile.verdict import Verdict

_NO_AUDIT = (
    "an inline monitor takes no copies, so a redirect to it cannot be audited, and "
    "one that exists stays in force; forward to a passive monitor instead"
)
_NO_POD_AUDIT = (
    "an inline monitor takes no copies, so a redirect to it cannot be audited; forward "
    "to a passive monitor instead"
)


def of(said: Verdict) -> Verdict:
    blocking = filter(_needs_redirect, said.contracts)
    refused = {Uncovered(c.src_port_id, _NO_AUDIT) for c in blocking}
    pods = {uid: _watching(some) for uid, some in said.pods.items()}
    unserved = {
        uid: _NO_POD_AUDIT
        for uid, some in said.pods.items()
        if any(map(_needs_redirect, some))
    }
    return dataclasses.replace(
        said,
        contracts=_watching(said.contracts),
        uncovered=tuple(sorted({*said.uncovered, *refused})),
        pods={uid: some for uid, some in pods.items() if some},
        unserved_pods={**unserved, **said.unserved_pods},
    )


def _watching(contracts: Iterable[Contract]) -> tuple[Contract, ...]:
    # A block has no form that only watches.
    kept = (c for c in contracts if not (_needs_redirect(c) or c.is_block))
    return tuple(dict.fromkeys(map(_audited, kept)))


def _needs_redirect(contract: Contract) -> bool:
    redirected = contract.monitor_id and contract.action == Action.REDIRECT
    return bool(redirected) and contract.rules is None


def _audited(contract: Contract) -> Contract:
    if contract.rules is not None:
        # Not even a failure may block a frame. A monitor gets them all, so that its
        # logs have every connection for ``ftc suggest``.
        return dataclasses.replace(
            contract,
            rules=_audited_rules(contract.rules),
            failure_mode=FailureMode.OPEN.value,
            offload=False,
        )
    # The delivery stays, so that the monitor sees what it would if enforced.
    return dataclasses.replace(
        contract, action=Action.FORWARD.value, failure_mode=FailureMode.CLOSED.value
    )


@functools.lru_cache(16)
def _audited_rules(text: str) -> str:
    """Cached, so that the ports of a service go on sharing one string."""
    return rules_text({**json.loads(text), "mode": rules.Mode.AUDIT.value})
