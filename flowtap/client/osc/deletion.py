"""Delete several things by name, and go on past those that fail."""

import logging
import time
from collections.abc import Callable, Iterable

from openstack import exceptions
from osc_lib.exceptions import CommandError

from flowtap.client.api import ExtensionMissing

LOG = logging.getLogger(__name__)


def delete_each(
    names: Iterable[str], delete: Callable[[str], None], noun: str, plural: str
) -> None:
    distinct = list(dict.fromkeys(names))
    failures = 0
    for name in distinct:
        try:
            delete(name)
        except ExtensionMissing:
            raise
        except exceptions.SDKException as error:
            failures += 1
            LOG.error("Failed to delete %s '%s': %s", noun, name, error)
    if failures:
        raise CommandError(f"{failures} of {len(distinct)} {plural} failed to delete.")


def wait_until_none(
    listing: Callable[[], Iterable[object]], timeout: float, complaint: str
) -> None:
    deadline = time.monotonic() + timeout
    while any(True for _ in listing()):
        if time.monotonic() >= deadline:
            raise exceptions.ResourceTimeout(f"{complaint} after {timeout:g} s")
        time.sleep(0.5)
