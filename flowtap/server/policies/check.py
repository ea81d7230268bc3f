"""Check a policy's text, without letting one project occupy the API's workers."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping

from oslo_concurrency import lockutils
from oslo_config import cfg

from flowtap.server import errors
from flowtap.server.policies import tables
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError
from ftc.stored import policies as stored
from ftc.stored import trial

# Checking takes time in proportion to the text, and seconds at its limits.
_LONG_CHARACTERS = 16_384
_ERRORS_SHOWN = 20


def check(
    policy: Mapping[str, str], others: Mapping[str, str], has_contracts: bool
) -> None:
    """``others`` are the texts of the project's other policies, by name."""
    project_id, name, text = (policy[key] for key in ("project_id", "name", "text"))
    project = stored.Project(others)
    long = len(text) + project.size_read_by(text) > _LONG_CHARACTERS
    try:
        with _turn_of(project_id) if long else contextlib.nullcontext():
            program = project.link(name, text)
            facts = tables.read(project_id, program.datasource_tables)
            trial.run(program, facts, has_contracts)
    except PolicyError as refusal:
        own = stored.label(name)
        lines = [error.in_one_line(own) for error in refusal.errors[:_ERRORS_SHOWN]]
        if len(refusal.errors) > len(lines):
            lines.append("and more, which ftc check lists")
        raise errors.FlowTapInvalid(attribute="text", reason="\n".join(lines)) from None
    except FtcError as refusal:
        raise errors.FlowTapInvalid(attribute="text", reason=str(refusal)) from None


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
