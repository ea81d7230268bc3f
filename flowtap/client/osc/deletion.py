"""Delete several things by name, and go on past those that fail."""

import logging
from collections.abc import Callable, Iterable

from openstack import exceptions
from osc_lib.exceptions import CommandError

from flowtap.client.api import ExtensionMissing
from flowtap.client.calls.waiting import NotYet, wait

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
        except (exceptions.SDKException, CommandError) as error:
            failures += 1
            LOG.error("Failed to delete %s '%s': %s", noun, name, error)
    if failures:
        raise CommandError(f"{failures} of {len(distinct)} {plural} failed to delete.")


def wait_until_none(
    listing: Callable[[], Iterable[object]], timeout: float, complaint: str
) -> None:
    def poll() -> None:
        if any(True for _ in listing()):
            raise NotYet(complaint)

    wait(poll, timeout)
