"""The policy's last verdict, which stands in while there can be no new one."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from flowtap import files
from flowtap.pods.policy import PolicyFiles
from flowtap.pods.world import World
from ftc.compile import verdict
from ftc.compile.verdict import Verdict
from ftc.errors import FtcError

LOG = logging.getLogger(__name__)

# A policy may read the clock.
_VERDICT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Judgement:
    said: Verdict
    #: By uid, the addresses of the pods that it knows of.
    pods: Mapping[str, tuple[str, ...]]


class Judge:
    def __init__(self, policy: PolicyFiles, state: Path) -> None:
        self._policy, self._path = policy, state / "verdict.json"
        self._inputs: tuple[object, object] = None, None
        self._judged_at = 0.0
        self._last: Judgement | None = None
        self._saved: Judgement | None = None
        #: Why the last verdict is not of the present world.
        self.trouble = "Kubernetes has not been read yet"

    def judge(self, world: World) -> Judgement | None:
        program = self._policy.program
        is_fresh = time.monotonic() < self._judged_at + _VERDICT_SECONDS
        if not (
            is_fresh and program is self._inputs[0] and world.facts == self._inputs[1]
        ):
            self._inputs, self._judged_at = (program, world.facts), time.monotonic()
            self._decide(world)
        if self._last is None and (saved := files.load(self._path)):
            self._last = self._saved = msgspec.convert(saved, Judgement)
        if self._last is None:
            return None
        return _without_departed(self._last, world) if self.trouble else self._last

    def _decide(self, world: World) -> None:
        try:
            facts = verdict.without_cloud(self._policy.program, world.facts)
            said = self._policy.decide(facts)
        except FtcError as error:
            if str(error) != self.trouble:
                LOG.error("The last verdict stays, and new pods wait: %s", error)
            self.trouble = str(error)
            return
        old = self._last.said.warnings if self._last else ()
        for warning in sorted(set(said.warnings) - set(old)):
            LOG.warning("%s", warning)
        # The ports' contracts are the cloud's business.
        said = dataclasses.replace(said, contracts=(), members={})
        self._last, self.trouble = Judgement(said, _addresses(world)), ""

    def save(self) -> None:
        """From any thread. It lets a daemon start with a policy that fails."""
        if (last := self._last) is not self._saved:
            files.replace(self._path, msgspec.json.encode(last).decode())
            self._saved = last


def _addresses(world: World) -> dict[str, tuple[str, ...]]:
    return {uid: pod.addresses for uid, pod in world.pods.items()}


def _without_departed(last: Judgement, now: World) -> Judgement:
    """Whoever gets a pod's address next must not get its service too."""
    gone = {
        address
        for uid, addresses in last.pods.items()
        for address in addresses
        if uid not in now.pods or address not in now.pods[uid].addresses
    }
    books = {
        owner: {
            name: tuple(text for text in texts if text not in gone)
            for name, texts in sets.items()
        }
        for owner, sets in last.said.books.items()
    }
    return Judgement(dataclasses.replace(last.said, books=books), last.pods)
