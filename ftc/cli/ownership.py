"""Tell whose contracts a command may change, when policies have the same name."""

import filecmp
from collections.abc import Iterable, Mapping
from pathlib import Path

from ftc import policy
from ftc.cli import render
from ftc.compile import books
from ftc.compile.contract import Stored
from ftc.compile.plan import Plan
from ftc.errors import FtcError
from ftc.scope import Scope


def files_of(paths: Iterable[str], scope: Scope) -> dict[str, str]:
    """By owner, the file that its contracts are to name as their origin."""
    return {
        owner: str(Path(source.name).resolve())
        for source in policy.read_files(filter(lambda p: Path(p).is_file(), paths))
        for owner in scope.owners(policy.names_in([source]), None).values()
    }


def own(
    existing: Iterable[Stored], files: Mapping[str, str]
) -> tuple[list[Stored], set[str]]:
    """Less the contracts of other files that are here, under the same name.

    Also returns the owners whose address book such a file is using.
    """
    existing = list(existing)
    pairs = {(s.contract.owner, s.origin.file) for s in existing}
    foreign = {
        (owner, file)
        for owner, file in pairs
        if file and owner in files and _is_other_file(file, files[owner])
    }
    for owner, file in sorted(foreign):
        render.note(
            f"leaving alone the contracts of {file}, which is named '{owner}' too; "
            "to take them over, give that name with --name"
        )
    ours, taken = [], set()
    for stored in existing:
        if (stored.contract.owner, stored.origin.file) not in foreign:
            ours.append(stored)
        elif books.peers(stored.contract.rules) is not None:
            taken.add(stored.contract.owner)
    return ours, taken


def _is_other_file(one: str, other: str) -> bool:
    try:
        return not filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def check(plan: Plan) -> None:
    """A file that is not here may have been moved, or may be another machine's."""
    for old in (*plan.deletions, *(update.old for update in plan.updates)):
        owner, file = old.contract.owner, old.origin.file
        if file and plan.file_of(old) not in (None, file):
            raise FtcError(
                f"the contracts of '{owner}' were applied from {file}; if this is the "
                "same policy, give its name with --name, and otherwise another name"
            )
