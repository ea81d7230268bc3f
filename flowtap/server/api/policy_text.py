"""Check a policy's text, without letting one project occupy the API's workers."""

import contextlib
import hashlib
from collections.abc import Iterator

from oslo_concurrency import lockutils
from oslo_config import cfg

from flowtap.server import errors
from ftc import stored
from ftc.language.diagnostics import PolicyError

# Checking takes time in proportion to the text, and seconds at its limits.
_LONG_CHARACTERS = 16_384
_ERRORS_SHOWN = 20


def check(project_id: str, name: str, text: str) -> None:
    long = len(text) > _LONG_CHARACTERS
    try:
        with _turn_of(project_id) if long else contextlib.nullcontext():
            stored.check(name, text)
    except PolicyError as refusal:
        lines = [
            f"line {error.line}, column {error.column}: {error.message}; {error.hint}"
            for error in refusal.errors[:_ERRORS_SHOWN]
        ]
        if len(refusal.errors) > len(lines):
            lines.append("and more, which ftc check lists")
        raise errors.FlowTapInvalid(attribute="text", reason="\n".join(lines)) from None


@contextlib.contextmanager
def _turn_of(project_id: str) -> Iterator[None]:
    """Refuses at once, as a request that waited would hold a worker too."""
    name = "flowtap-policy-" + hashlib.sha256(project_id.encode()).hexdigest()[:32]
    path = cfg.CONF.oslo_concurrency.lock_path or cfg.CONF.state_path
    try:
        with lockutils.lock(name, external=True, lock_path=path, blocking=False):
            yield
    except lockutils.AcquireLockFailedException:
        raise errors.FlowTapConflict(
            reason="Another long policy of this project is being checked. Try again "
            "in a few seconds."
        ) from None
