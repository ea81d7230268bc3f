"""Put the plugin on the node, and into the network that the runtime uses."""

import json
import logging
from pathlib import Path
from typing import Any

from flowtap import encoding, files
from flowtap.pod_sync import STATE_DIRECTORY
from flowtap.pods.errors import PodsError

LOG = logging.getLogger(__name__)

NAME = "flowtap"
# These filter no frame between pods. Any other may have policies of its own kind.
_PLAIN = {"bridge", "ptp", "flannel", "portmap", "tuning", "sbr", "loopback", "dnsname"}
# It shapes only the pods that ask for that, and those are known by their annotations.
_PLAIN |= {"bandwidth", "firewall"}
# A rate for all pods, or a wish to keep them apart.
_FILTERS = {"ingressRate", "egressRate", "ingressPolicy", "portIsolation", "vlan"}


class Installation:
    def __init__(self, binaries: Path, configs: Path, state: Path) -> None:
        self._binary, self._configs, self._state = binaries / NAME, configs, state

    def ensure(self) -> str:
        """Returns the network's name if frames may go round it.

        A CNI may write its configuration anew at any time, so call it often.
        """
        script = Path(__file__).with_name("plugin.py").read_text()
        if not (self._binary.exists() and self._binary.read_text() == script):
            partial = self._binary.with_name(f".{NAME}.new")
            partial.write_text(script)
            partial.chmod(0o755)
            partial.replace(self._binary)
        path = self._first()
        network = _read(path)
        plugins = network["plugins"]
        is_plain = all(_is_plain(each) or _is_ours(each) for each in plugins)
        ours = next(filter(_is_ours, plugins), None)
        if ours is None or (ours.get("direct") and not is_plain):
            if ours is None:
                plugins.append(ours := self._entry())
            ours["direct"] = is_plain
            _write(path, network)
            LOG.info("The plugin is chained in %s", path)
        return str(network["name"]) if ours.get("direct") else ""

    def _entry(self) -> dict[str, Any]:
        entry = {"type": NAME, "capabilities": {"portMappings": True}}
        if self._state != Path(STATE_DIRECTORY):
            entry["stateDirectory"] = str(self._state)
        return entry

    def _first(self) -> Path:
        """As runtimes choose it."""
        suffixes = ".conf", ".conflist", ".json"
        found = sorted(p for p in self._configs.glob("*") if p.suffix in suffixes)
        if not found:
            raise PodsError(f"{self._configs} has no network yet; install a CNI")
        return found[0]

    def remove(self) -> None:
        for path in self._configs.glob("*.conflist"):
            network = _read(path)
            others = [each for each in network["plugins"] if not _is_ours(each)]
            if others != network["plugins"]:
                _write(path, {**network, "plugins": others})
        self._binary.unlink(missing_ok=True)


def _is_ours(plugin: dict[str, Any]) -> bool:
    return plugin.get("type") == NAME


def _is_plain(plugin: dict[str, Any]) -> bool:
    terms = {*plugin, *plugin.get("delegate", ())}
    filters = terms & _FILTERS
    return plugin.get("type") in _PLAIN and not filters


def _read(path: Path) -> dict[str, Any]:
    try:
        network = json.loads(encoding.decode(path.read_bytes()))
    except ValueError as error:
        raise PodsError(f"{path} is not JSON: {error}") from None
    match network:
        case {"name": str(), "plugins": [dict(), *_]}:
            return dict(network)
    raise PodsError(
        f"{path} is no list of plugins, so none can be chained; make it a .conflist"
    )


def _write(path: Path, network: dict[str, Any]) -> None:
    files.replace(path, json.dumps(network, indent=2) + "\n", durable=True)
