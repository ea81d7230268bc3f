"""Give each of the member's programs its limits, its lanes and its logs."""

import contextlib
import zlib
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.daemon import berths
from flowtap.monitor.daemon.links import Links
from flowtap.monitor.daemon.membership import Membership
from flowtap.monitor.daemon.outbox import Outbox
from flowtap.monitor.daemon.sorter import Sorter
from flowtap.monitor.daemon.station import Station
from flowtap.monitor.engines import choice
from flowtap.monitor.engines.base import Site
from flowtap.monitor.host import process
from flowtap.monitor.host.cgroup import Cgroup
from flowtap.monitor.host.confinement import Confinement
from flowtap.monitor.logs.archive import Archive, Bounds

# The names of the first program and the second, for their locks and cgroups.
_ROLES = ("engine", "gate")
# Where a configuration that came as user data is kept too.
_USER_DATA = ("/var/lib/cloud", "/run/cloud-init", "/mnt/config")


def end_leftovers(state: Path, grace: float) -> None:
    """The programs of a daemon that was killed, perhaps in the middle of a reload."""
    for home in berths.homes(state):
        for lock in _locks(home):
            if lock.exists():
                process.end_leftovers(lock, grace)


def _locks(home: Path) -> list[Path]:
    return [home / f"{role}.lock" for role in _ROLES]


def stations(
    conf: cfg.ConfigOpts,
    site: Site,
    state: Path,
    membership: Membership,
    outbox: Outbox,
    links: Links,
    undo: contextlib.ExitStack,
) -> list[Station]:
    """In the order in which a frame meets them. None is started yet."""
    for home in berths.homes(state):
        home.mkdir(exist_ok=True)
    engines = choice.engines(site, choice.name(site))
    locks = _locks(site.state)
    for lock in locks:
        process.end_leftovers(lock, conf.engine.stop_timeout)

    logs = conf.logs
    sizes = logs.max_file_mb, logs.max_project_mb, logs.max_total_mb
    archive = Archive(Path(logs.directory), Bounds(*(n * MEGABYTE for n in sizes)))
    sorters = [
        Sorter(
            engine,
            state,
            archive,
            outbox,
            lambda: membership.tenures,
            logs.max_backlog_mb * MEGABYTE / len(engines),
            links if membership.registrar.link_interval else None,
        )
        for engine in engines
    ]

    confinements = []
    for role, engine in zip(_ROLES, engines, strict=False):
        others = [
            home / each.name
            for home in berths.homes(state)
            for each in engines
            if each is not engine
        ]
        for directory in others:
            # Only what exists can be hidden.
            directory.mkdir(exist_ok=True)
        name = f"flowtap-{role}-{zlib.crc32(bytes(site.state)):08x}"
        confinements.append(_confine(conf, name, others, undo))
    undo.callback(site.wiring.remove)
    site.wiring.build(
        [(e.lanes, c.network) for e, c in zip(engines, confinements, strict=True)],
        site.tagged,
    )
    return list(map(Station, engines, confinements, locks, sorters))


def _confine(
    conf: cfg.ConfigOpts, name: str, others: Sequence[Path], undo: contextlib.ExitStack
) -> Confinement:
    """Each has its own limits, so that Suricata cannot starve the gate."""
    options = conf.engine
    cgroup = Cgroup(name, options.cpu_limit, options.memory_limit_mb * MEGABYTE)
    undo.callback(cgroup.remove)
    secrets = [*conf.config_file, conf.member.key_directory]
    for directory in conf.config_dirs:
        secrets += Path(directory).glob("*.conf")
    if conf.member.pods_socket:
        # Its directory, since the socket is made anew at each start of flowtap-pods.
        secrets.append(Path(conf.member.pods_socket).parent)
    logs = [Path(conf.logs.directory, name) for name in ("projects", "operator")]
    hidden = [Path(path).resolve() for path in (*secrets, *_USER_DATA, *logs)]
    hidden += others
    return Confinement(cgroup, options.isolate, hidden)
