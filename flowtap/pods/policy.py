"""The policy files of a daemon, read again whenever they change."""

import logging
from collections.abc import Sequence
from pathlib import Path

from flowtap.model.rules import Mode
from ftc import policy
from ftc.compile import audit, plan, verdict
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language.program import Program
from ftc.language.source import Source

LOG = logging.getLogger(__name__)

_SUFFIXES = ".dl", ".yaml", ".yml"


class PolicyFiles:
    """A change that does not compile leaves the last program in force."""

    program: Program

    def __init__(
        self, paths: Sequence[Path], mode: Mode, last: Sequence[Source] = ()
    ) -> None:
        """Raises `FtcError` if the files are wrong, and there is no ``last`` text."""
        self._paths, self.mode = paths, mode
        self._seen: object = None
        #: The text of `program`.
        self.sources: Sequence[Source] = ()
        #: Why that is not the files' text.
        self.trouble = ""
        if self.refresh():
            return
        if not last:
            raise FtcError(self.trouble)
        self.sources, self.program = last, policy.from_sources(last)

    def refresh(self) -> bool:
        """Whether there is a new program."""
        before, seen, self._seen = self.trouble, self._seen, None
        try:
            sources = policy.read_files(self._files())
            self._seen = [(source.name, source.text) for source in sources]
            if self._seen == seen:
                return False
            program = policy.from_sources(sources)
            # That is more often a failed copy than a wish to stop enforcing.
            if program.is_empty:
                raise FtcError("the policy is empty; to select nothing, state any fact")
        except FtcError as error:
            self.trouble = str(error)
            if self.trouble != before and self.sources:
                LOG.error("The last policy stays in force: %s", error)
            return False
        for warning in program.warnings:
            LOG.warning("%s", warning.in_one_line())
        self.sources, self.program, self.trouble = sources, program, ""
        return True

    def _files(self) -> list[Path]:
        files = []
        for path in self._paths:
            if not path.is_dir():
                files.append(path)
                continue
            # A mounted ConfigMap keeps its versions in folders that begin with a dot.
            found = [f for f in sorted(path.glob("[!.]*")) if f.suffix in _SUFFIXES]
            if not found:
                raise FtcError(f"{path} has no file that ends in .dl or .yaml")
            files += found
        return files

    @property
    def owners(self) -> dict[str, str]:
        return {name: name for name in self.program.policies}

    def decide(self, facts: Facts) -> Verdict:
        """Raises `FtcError`, also if the policy derives an ``error``."""
        said = verdict.decide(self.program, facts, self.owners)
        plan.refuse_errors(said)
        return audit.of(said) if self.mode is Mode.AUDIT else said
