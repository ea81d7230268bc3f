"""Fetch the keys that the assignments' rules name, and keep them off the disk."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from keystoneauth1 import exceptions
from keystoneauth1.adapter import Adapter

#: After so long a key is fetched again, so that a grant can be taken back.
RENEW_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_MAX_BYTES = 64 << 10
_SILENCE = {"error": "Barbican does not answer"}


class _Refused(Exception):
    pass


class Keyring:
    def __init__(self, barbican: Adapter | None, directory: Path) -> None:
        self._barbican = barbican
        self._directory = directory
        #: Of a file in memory, in the form that `flowtap.monitor.gate.keys` reads.
        self.descriptor = os.memfd_create("keys")
        self._entries: dict[tuple[str, str], dict[str, str]] = {}
        self._due: dict[tuple[str, str], float] = {}
        self._assignments: object = None
        #: Whether each key has been fetched or refused.
        self.is_complete = False
        self._write()

    def refresh(self, assignments: Iterable[Mapping[str, Any]]) -> None:
        if assignments is not self._assignments:
            self._assignments, self.is_complete = assignments, False
            self._want(assignments)
        for key, due in self._due.items():
            if due <= time.monotonic():
                entry, seconds = self._fetch(*key)
                self._due[key] = time.monotonic() + seconds
                if entry != self._entries.get(key):
                    self._entries[key] = entry
                    self._write()
        self.is_complete = _SILENCE not in self._entries.values()

    def _want(self, assignments: Iterable[Mapping[str, Any]]) -> None:
        self._due = {
            (key := (assignment["project_id"], name)): self._due.get(key, 0.0)
            for assignment in assignments
            for rules in assignment["rules"]
            for port in rules.get("speaks") or ()
            for name in port.get("keys") or ()
        }
        if self._entries.keys() - self._due.keys():
            self._entries = {k: e for k, e in self._entries.items() if k in self._due}
            self._write()

    def _fetch(self, project: str, name: str) -> tuple[dict[str, str], float]:
        """The entry, and how long it is good for."""
        source, _, place = name.partition(":")
        read = self._from_file if source == "file" else self._from_barbican
        try:
            return {
                "pem": read(project, place).decode("utf-8-sig", "replace")
            }, RENEW_SECONDS
        except _Refused as error:
            return {"error": str(error)}, _RETRY_SECONDS
        except exceptions.EndpointNotFound:
            return {"error": "the cloud has no Barbican"}, RENEW_SECONDS
        except exceptions.ClientException:
            known = self._entries.get((project, name))
            return known or _SILENCE, _RETRY_SECONDS

    def _from_file(self, project: str, name: str) -> bytes:
        try:
            with (self._directory / project / f"{name}.pem").open("rb") as file:
                return file.read(_MAX_BYTES)
        except OSError as error:
            where = f"{project}/{name}.pem in the member's key_directory"
            raise _Refused(f"cannot read {where}: {error.strerror}") from None

    def _from_barbican(self, project: str, secret: str) -> bytes:
        """Barbican does not say whose a secret is, and all grant theirs to one user."""
        if self._barbican is None:
            raise _Refused(
                "a monitor for pods has no Barbican; name a key as file:NAME"
            )
        path = f"/secrets/{secret}"
        try:
            about = self._barbican.get(path, raise_exc=True).json()
            if project not in (about["name"] or ""):
                raise exceptions.Forbidden
            headers = {"Accept": about.get("content_types", {}).get("default", "*/*")}
            answer = self._barbican.get(
                f"{path}/payload", headers=headers, raise_exc=True, log=False
            )
        except (exceptions.Forbidden, exceptions.NotFound):
            raise _Refused(
                "the monitor's user may read no such secret with the project's id in "
                "its name"
            ) from None
        return answer.content[:_MAX_BYTES]

    def _write(self) -> None:
        projects: dict[str, dict[str, dict[str, str]]] = {}
        for (project, name), entry in self._entries.items():
            projects.setdefault(project, {})[name] = entry
        os.ftruncate(self.descriptor, 0)
        os.pwrite(self.descriptor, json.dumps(projects).encode(), 0)
