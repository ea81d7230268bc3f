"""What ``neutron-status upgrade check`` asks about FlowTap.

The queries are plain SQL, since they must also run against an older schema.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from neutron_lib.db import api as db_api
from neutron_lib.utils import upgrade_checks
from oslo_config import cfg
from oslo_upgradecheck.upgradecheck import Code, Result

from flowtap.model import flow
from flowtap.server.db import migration
from flowtap.server.drivers import DRIVERS, configured
from flowtap.server.neutron_private import register_ml2_options

_NAMED = 10


class Checks(upgrade_checks.BaseChecks):
    def get_checks(self) -> list[tuple[str, Callable[[Any], Result]]]:
        register_ml2_options()
        return [
            ("FlowTap schema", _if_enabled(_schema)),
            ("FlowTap filters", _if_enabled(_filters)),
            ("FlowTap agents", _if_enabled(_agents)),
            ("FlowTap back end", _if_enabled(_back_end)),
        ]


def _if_enabled(check: Callable[[], Result]) -> Callable[[Any], Result]:
    def run(checker: Any) -> Result:
        if any("flowtap" in name for name in cfg.CONF.service_plugins):
            return check()
        return Result(Code.SUCCESS, "flowtap is not among the service_plugins.")

    return run


@contextlib.contextmanager
def _database() -> Iterator[sa.Connection]:
    with db_api.CONTEXT_READER.get_engine().connect() as connection:
        yield connection


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(sorted(names)[:_NAMED]) + more


def _schema() -> Result:
    versions = Path(migration.__file__).parent / "alembic_migrations" / "versions"
    heads = {path.read_text().strip() for path in versions.glob("*_HEAD")}
    with _database() as connection:
        options = {"version_table": migration.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        current = set(context.get_current_heads())
    if current == heads:
        return Result(Code.SUCCESS)
    return Result(
        Code.WARNING,
        "The schema is not this release's. Before starting the servers, run "
        "neutron-db-manage --subproject networking-flowtap upgrade heads",
    )


def _filters() -> Result:
    with _database() as connection:
        if not sa.inspect(connection).has_table("flowtaps"):
            return Result(Code.SUCCESS)
        query = sa.text("SELECT id, flow, `exclude` FROM flowtaps")
        rows = connection.execute(query).all()
    broken = []
    for id, text, exclude in rows:
        try:
            for each in (text, *json.loads(exclude)):
                flow.parse(each)
        except flow.FlowError:
            broken.append(id)
    if not broken:
        return Result(Code.SUCCESS)
    return Result(
        Code.FAILURE,
        "This release cannot read the filters of these contracts, so its agents "
        f"would not apply them. Update or delete them first: {_some(broken)}",
    )


def _agents() -> Result:
    with _database() as connection:
        warnings = [
            f"Contracts cannot be served on these hosts until {driver.remedy}: "
            + _some(lacking)
            for driver in configured()
            if (lacking := driver.hosts_without_agent(connection))
        ]
    if not warnings:
        return Result(Code.SUCCESS)
    return Result(Code.WARNING, ". ".join(warnings))


def _back_end() -> Result:
    drivers = cfg.CONF.ml2.mechanism_drivers
    if not drivers:
        return Result(
            Code.WARNING,
            "No [ml2] mechanism_drivers are set. Give ML2's file with --config-file.",
        )
    served = [driver.mechanism for driver in DRIVERS]
    if set(served).isdisjoint(drivers):
        return Result(
            Code.FAILURE,
            f"FlowTap serves only ports that the {' or '.join(served)} mechanism "
            f"driver binds, and this cloud has {_some(drivers)}.",
        )
    known = {*served, *(name for driver in DRIVERS for name in driver.companions)}
    if others := [name for name in drivers if name not in known]:
        return Result(
            Code.WARNING, f"Ports that {_some(others)} binds cannot have contracts."
        )
    return Result(Code.SUCCESS)
