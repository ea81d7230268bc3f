"""How much of a cloud a policy sees, and with whose rights."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """By default, what a member of the project sees, whoever's token is used."""

    # None is every project.
    project_id: str | None
    # Allows the admin's tables and columns, and provider contracts.
    admin: bool = False

    def __post_init__(self) -> None:
        if self.project_id is None and not self.admin:
            raise ValueError("only an admin's scope can span all projects")

    def holds(self, project_id: str) -> bool:
        return self.project_id in (None, project_id)

    def owners(self, policies: Iterable[str], name: str | None) -> dict[str, str]:
        """The ``owner`` of each policy's contracts: its own name, or ``name``.

        Tenants name their policies freely. Without the suffix, an admin's
        policy would adopt, and then delete, the contracts of its namesakes.
        """
        suffix = "@all-projects" if self.project_id is None else ""
        return {policy: (name or policy) + suffix for policy in policies}
