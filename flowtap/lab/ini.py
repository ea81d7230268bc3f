"""Write an oslo.config file from layers of values."""

from pathlib import Path
from typing import Any

from flowtap.lab.options import Config


def render(*layers: Config) -> str:
    """An oslo.config file in which later layers win."""
    merged: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for section, values in layer.items():
            name = "DEFAULT" if section.upper() == "DEFAULT" else section.lower()
            merged.setdefault(name, {}).update(values)
    lines = []
    for section, values in merged.items():
        lines.append(f"[{section}]")
        for key, value in values.items():
            if isinstance(value, list | tuple | set | frozenset):
                value = ",".join(map(str, value))
            # An indented line continues a value, so no value can start an option.
            lines.append(f"{key} = {value}".replace("\n", "\n  "))
    return "\n".join(lines) + "\n"


def write(path: Path, *layers: Config) -> None:
    path.write_text(render(*layers))
