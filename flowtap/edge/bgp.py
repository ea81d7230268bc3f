"""Have BIRD announce the addresses whose traffic should cross this shard."""

import concurrent.futures
import subprocess
from collections.abc import Collection
from pathlib import Path

from oslo_log import log

LOG = log.getLogger(__name__)

_PATIENCE_SECONDS = 60


def routes(cidrs: Collection[str]) -> str:
    """Two static protocols, for BIRD's configuration to include."""
    lines = ["# flowtap-edge rewrites this file."]
    for version in (4, 6):
        lines += [f"protocol static flowtap{version} {{", f"\tipv{version};"]
        ours = (cidr for cidr in cidrs if (":" in cidr) == (version == 6))
        lines += [*(f"\troute {cidr} unreachable;" for cidr in ours), "}"]
    return "\n".join([*lines, ""])


class Bird:
    """It works in a thread, since no change of rules must wait for BIRD."""

    def __init__(self, socket: Path, path: Path) -> None:
        self._socket, self._path = socket, path
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._work: concurrent.futures.Future[None] | None = None
        self._announced = ""
        self.has_failed = False
        if not path.exists():
            self._write(routes(()))

    @property
    def is_busy(self) -> bool:
        return bool(self._work and not self._work.done())

    def announce(self, cidrs: Collection[str]) -> None:
        self._work = self._thread.submit(self._announce, routes(cidrs))

    def _announce(self, text: str) -> None:
        if text == self._announced:
            return
        command = ["birdc", "-s", str(self._socket), "configure"]
        try:
            self._write(text)
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS
            )
            said = (done.stdout + done.stderr).strip()
        except (OSError, subprocess.SubprocessError) as error:
            said = str(error)
        # birdc ends with status 0 even if BIRD has refused.
        had_failed, self.has_failed = self.has_failed, "Reconfigur" not in said
        self._announced = "" if self.has_failed else text
        if self.has_failed and not had_failed:
            LOG.error("BIRD has not taken the routes in %s: %s", self._path, said)

    def _write(self, text: str) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self._path)
