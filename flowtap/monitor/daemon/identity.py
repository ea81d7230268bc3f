"""Find an interface's Neutron port in the files that describe the VM."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowtap.monitor.errors import MonitorError


def find_port(mac: str, files: Sequence[str], option: str) -> str:
    tried = []
    for name in files:
        try:
            data = json.loads(Path(name).read_bytes())
        except OSError as error:
            tried.append(f"{name}: {error.strerror}")
            continue
        except ValueError:
            tried.append(f"{name}: not JSON")
            continue
        ports = set(_ports(data, mac.lower()))
        if len(ports) == 1:
            return ports.pop()
        tried.append(f"{name}: {len(ports) or 'no'} ports have it")
    raise MonitorError(
        f"cannot find the port with the MAC address {mac} ({'; '.join(tried)}); "
        f"set [member] {option}"
    )


def _ports(data: object, mac: str) -> Iterator[str]:
    """Nova's links are at the top of its own file, and deep inside cloud-init's."""
    if isinstance(data, dict):
        if str(data.get("ethernet_mac_address")).lower() == mac and data.get("vif_id"):
            yield str(data["vif_id"])
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _ports(item, mac)
