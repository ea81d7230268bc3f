"""Keep the tenants of one run of Suricata in step with the assignments."""

import ipaddress
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from flowtap.model import rules as model
from flowtap.monitor import stored
from flowtap.monitor.suricata_rules import Unenforceable, signatures
from flowtap.monitor.suricata_rules.screen import Admission

LOG = logging.getLogger(__name__)

Assignment = Mapping[str, Any]
# Sends a command with its arguments, and raises OSError if it fails.
Call = Callable[..., Any]

SETTINGS = {
    # Tenants are added while it runs: those in its configuration would share a
    # version with the default engine, and a flow could outlive its tenant's memory.
    "multi-detect": {
        "enabled": "yes",
        "selector": "vlan",
        "default": "yes",
        "loaders": 1,
    },
    # Beyond a depth, or after an error that is ignored, requests would go unread.
    "stream.reassembly.depth": 0,
    "exception-policy": "auto",
    "app-layer.error-policy": "reject",
    "app-layer.protocols.http.enabled": "yes",
    # As a "router" it would send resets through the member's own network.
    "host-mode": "sniffer-only",
}


class _Held(NamedTuple):
    """What was last done for a tag."""

    port_id: str
    digest: str
    # None if its frames must not pass.
    admission: Admission | None
    is_loaded: bool


class Tenants:
    """`load` may run in another thread than the rest."""

    def __init__(self, directory: Path, base: str, rule_files: Sequence[str]) -> None:
        """``base`` and ``rule_files`` are the operator's, which hold for every port."""
        self._directory = directory
        # Only the operator's signatures need the variables, and it is never freed.
        self._base = {"include": base} if rule_files else {}
        self._rule_files = rule_files
        self._held: dict[int, _Held] = {}
        self._registered: set[int] = set()
        self._mapped: set[int] = set()
        directory.mkdir(exist_ok=True)
        for path in directory.iterdir():
            path.unlink()

    def loaded(
        self, assignments: Sequence[Assignment], succeeded: bool = True
    ) -> list[Assignment]:
        return [
            {key: one[key] for key in ("vlan_id", "port_id", "digest")}
            for one in assignments
            if (held := self._state(one))
            and held.is_loaded == succeeded
            and held.digest == one["digest"]
        ]

    def admitted(self, assignments: Sequence[Assignment]) -> dict[int, Admission]:
        """A port's old rules hold until its new ones do; another port's never."""
        return {
            one["vlan_id"]: held.admission
            for one in assignments
            if (held := self._state(one)) and held.admission is not None
        }

    def note(self, assignments: Sequence[Assignment]) -> bool:
        """Take in what needs no tenant. True if `load` has work to do."""
        wanted = {one["vlan_id"]: one for one in assignments}
        for tag in self._held.keys() - wanted.keys():
            del self._held[tag]
        for tag, one in wanted.items():
            if not one["rules"] and tag not in self._registered:
                self._held[tag] = _Held(
                    one["port_id"], one["digest"], Admission(), True
                )
        return bool(self._registered - wanted.keys()) or not all(
            map(self._is_current, assignments)
        )

    def load(self, assignments: Sequence[Assignment], call: Call) -> None:
        for one in assignments:
            if not self._is_current(one):
                self._held[one["vlan_id"]] = self._apply(one, call)
        for tag in self._registered - {one["vlan_id"] for one in assignments}:
            self._remove(tag, call)

    def _state(self, assignment: Assignment) -> _Held | None:
        held = self._held.get(assignment["vlan_id"])
        return held if held and held.port_id == assignment["port_id"] else None

    def _is_current(self, assignment: Assignment) -> bool:
        held = self._state(assignment)
        return held is not None and held.digest == assignment["digest"]

    def _apply(self, assignment: Assignment, call: Call) -> _Held:
        tag, port_id, digest = (assignment[k] for k in ("vlan_id", "port_id", "digest"))
        enforces = any(one.get("mode") != "audit" for one in assignment["rules"])
        try:
            parsed = [model.parse(one) for one in assignment["rules"]]
            addresses = [
                str(ipaddress.ip_address(one)) for one in assignment["ip_addresses"]
            ]
            text = signatures.compile_port(addresses, parsed) if parsed else ""
        except (Unenforceable, ValueError) as error:
            outcome = "Its frames are dropped" if enforces else "It is not audited"
            LOG.error(
                "Cannot load the rules of port %s: %s. %s", port_id, error, outcome
            )
            if not enforces:
                self._remove(tag, call)
            return _Held(port_id, digest, None if enforces else Admission(), False)
        if text:
            self._install(tag, text, call)
        else:
            self._remove(tag, call)
        return _Held(port_id, digest, Admission(enforces, tuple(addresses)), True)

    def _install(self, tag: int, text: str, call: Call) -> None:
        rule_file, path = self._paths(tag)
        settings = {**self._base, "rule-files": [*self._rule_files, str(rule_file)]}
        stored.replace(rule_file, text)
        stored.replace(path, yaml.safe_dump(settings, sort_keys=False, version=(1, 1)))
        verb = "reload" if tag in self._registered else "register"
        call(f"{verb}-tenant", id=tag, filename=str(path))
        self._registered.add(tag)
        # Only now, as it passes the frames of a tag whose tenant is missing.
        if tag not in self._mapped:
            call("register-tenant-handler", id=tag, htype="vlan", hargs=tag)
            self._mapped.add(tag)

    def _remove(self, tag: int, call: Call) -> None:
        if tag in self._mapped:
            call("unregister-tenant-handler", id=tag, htype="vlan", hargs=tag)
            self._mapped.remove(tag)
        if tag in self._registered:
            call("unregister-tenant", id=tag)
            self._registered.remove(tag)
        for path in self._paths(tag):
            path.unlink(missing_ok=True)

    def _paths(self, tag: int) -> tuple[Path, Path]:
        return self._directory / f"{tag}.rules", self._directory / f"{tag}.yaml"
