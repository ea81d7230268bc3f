"""Create the databases, from a cache of what Keystone and Neutron put in them."""

import fcntl
import hashlib
import importlib.metadata
import shutil
from collections.abc import Callable
from pathlib import Path

import pymysql

from flowtap.lab import layout
from flowtap.lab.daemon import Service
from flowtap.lab.host import check
from flowtap.lab.services import mariadb_settings

_DISTRIBUTIONS = ("keystone", "neutron", "neutron-lib", "SQLAlchemy", "alembic")


def restore(mariadb: Service, progress: Callable[[str], None]) -> None:
    """Give the stopped server its data directory."""
    files = mariadb.files
    files.database.parent.mkdir(mode=0o700)
    layout.CACHE.mkdir(mode=0o700, exist_ok=True)
    cached = layout.CACHE / _key(files)
    with cached.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cached.exists():
            progress("creating the schemas (once; later labs use a cache)")
            _create(mariadb)
            partial = cached.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(files.database, partial)
            partial.rename(cached)
            return
    shutil.copytree(cached, files.database)


def migrate(mariadb: Service, subproject: str) -> None:
    """Run a project's migrations. FlowTap's are never cached, so never stale."""
    mariadb.host.check(
        [
            *("neutron-db-manage", "--config-file", mariadb.files.config("neutron")),
            *("--subproject", subproject, "upgrade", "heads"),
        ]
    )


def _key(files: layout.Layout) -> str:
    """A digest of everything that decides what ``_create`` makes."""
    inputs = [
        *(importlib.metadata.version(name) for name in _DISTRIBUTIONS),
        check(["mariadbd", "--version"]),
        *(
            word
            for word in mariadb_settings(files.database)
            if str(files.root) not in word
        ),
        layout.KEYSTONE_URL,
        layout.PASSWORD,
        layout.REGION,
        Path(__file__).read_text(),
    ]
    return hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:16]


def _create(mariadb: Service) -> None:
    files, control = mariadb.files, mariadb.host
    control.check(
        [
            "mariadb-install-db",
            *mariadb_settings(files.database),
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--skip-name-resolve",
        ]
    )
    mariadb.start()
    with pymysql.connect(unix_socket=str(files.database_socket), user="root") as db:
        for name in ("keystone", "neutron"):
            db.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8")
    manage = ["keystone-manage", f"--config-dir={files.keystone}"]
    control.check([*manage, "db_sync"])
    control.check(
        [
            *manage,
            "bootstrap",
            f"--bootstrap-password={layout.PASSWORD}",
            f"--bootstrap-region-id={layout.REGION}",
            f"--bootstrap-public-url={layout.KEYSTONE_URL}",
            f"--bootstrap-internal-url={layout.KEYSTONE_URL}",
        ]
    )
    migrate(mariadb, "neutron")
    mariadb.stop()
