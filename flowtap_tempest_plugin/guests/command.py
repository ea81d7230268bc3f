"""Guests that configured commands make, for a cloud without Nova."""

import functools
import shlex
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from tempest.lib import exceptions
from tempest.lib.common.utils import data_utils

from flowtap_tempest_plugin.guests.interface import Shell


class CommandDriver:
    def __init__(
        self, options: Any, timeout: float, add_cleanup: Callable[..., None]
    ) -> None:
        self._options = options
        self._timeout = timeout
        self._add_cleanup = add_cleanup
        self._deletions: dict[str, list[str]] = {}

    def connect(self, subnet_id: str) -> None:
        """The commands need no network to reach a guest."""

    def boot(self, port_id: str, location: str | None) -> Shell:
        values = {"name": data_utils.rand_name("tempest"), "port_id": port_id}
        if location is not None:
            values["location"] = location
        # All three first, so that no guest is made that could not be deleted.
        create, enter, delete = (
            self._words(f"guest_{verb}_command", values)
            for verb in ("create", "exec", "delete")
        )
        self._run(create)
        self._deletions[port_id] = delete
        self._add_cleanup(self.destroy, port_id)
        return functools.partial(self._run, enter)

    def destroy(self, port_id: str) -> None:
        if delete := self._deletions.pop(port_id, None):
            self._run(delete)

    def _words(self, option: str, values: dict[str, str]) -> list[str]:
        try:
            # Split first, so that a value stays within its word.
            words = shlex.split(getattr(self._options, option) or "")
            if words:
                return [word.format_map(values) for word in words]
            fault = "is not set"
        except KeyError as error:
            fault = (
                f"has no value for {error}; it may use {{name}}, {{port_id}} and, "
                "if guest_locations is set, {location}"
            )
        except ValueError as error:
            fault = f"is malformed: {error}"
        raise exceptions.InvalidConfiguration(f"[flowtap] {option} {fault}")

    def _run(self, command: list[str], more: Sequence[str] = ()) -> str:
        done = subprocess.run(
            [*command, *more],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=self._timeout,
        )
        if done.returncode:
            raise exceptions.CommandFailed(
                done.returncode, shlex.join(command), done.stdout, done.stderr
            )
        return done.stdout
