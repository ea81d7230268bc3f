"""A daemon's state: small files that are replaced whole, in a directory of its own."""

import fcntl
import json
import logging
import os
from pathlib import Path
from typing import Any

LOG = logging.getLogger(__name__)


def claim(directory: Path, mode: int) -> bool:
    """Until the process ends. False if another has it."""
    directory.mkdir(mode=mode, parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def replace(path: Path, text: str, durable: bool = False) -> None:
    """A reader never sees half of it."""
    partial = path.with_name(f".{path.name}.new")
    with partial.open("w", encoding="utf-8") as out:
        out.write(text)
        if durable:
            out.flush()
            os.fsync(out.fileno())
    partial.replace(path)


def save(path: Path, value: object, durable: bool = False) -> None:
    replace(path, json.dumps(value), durable)


def load(path: Path) -> Any:
    """None if there is no such file, or if a crash of the machine has damaged it."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        LOG.warning("Ignoring %s, which is damaged: %s", path, error)
        return None
