"""Install FlowTap's panel in stock Horizon, and serve that on the machine's loopback.

The server runs on the control host, where the APIs are. It inherits a socket that
was opened outside, which is the only way from the machine's network into a lab.
"""

import fcntl
import hashlib
import http.client
import importlib.metadata
import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError

ADDRESS = "127.0.0.1"

_PANEL = Path(__file__).parents[1] / "dashboard"
_BUNDLED = ("django", "horizon", "libsass", "xstatic")

_SETTINGS = """\
from openstack_dashboard.settings import HORIZON_CONFIG

ALLOWED_HOSTS = [{address!r}, "localhost"]
SECRET_KEY = {secret!r}
OPENSTACK_KEYSTONE_URL = {keystone!r}
AUTHENTICATION_PLUGINS = ["flowtap.lab.horizon_login.LabPassword"]
FLOWTAP_LAB_PASSWORD = {password!r}
# That page needs no login, and takes Keystone's password.
ALLOW_USERS_CHANGE_EXPIRED_PASSWORD = False
CACHES = {{"default": {{"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}}}
SESSION_ENGINE = "django.contrib.sessions.backends.file"
SESSION_FILE_PATH = {sessions!r}
SESSION_TIMEOUT = 86400
# Cookies know no ports, and another lab may be open in the same browser.
SESSION_COOKIE_NAME = "sessionid-{port}"
# Horizon's own first page needs Nova.
HORIZON_CONFIG["user_home"] = {home!r}
HORIZON_CONFIG["help_url"] = None
AVAILABLE_THEMES = [("default", "Default", "themes/default")]
STATIC_ROOT = {static!r}
COMPRESS_OFFLINE = True
LOGGING = {{
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {{"stderr": {{"class": "logging.StreamHandler"}}}},
    "root": {{"handlers": ["stderr"], "level": "WARNING"}},
}}
"""


def port(files: layout.Layout) -> int:
    return int((files.horizon / "port").read_text())


def url(files: layout.Layout) -> str:
    return f"http://{ADDRESS}:{port(files)}/"


def password(files: layout.Layout) -> str:
    return (files.horizon / "password").read_text()


def describe(files: layout.Layout) -> str:
    return (
        f"Horizon is at {url(files)}; log in as demo or admin, "
        f"with the password {password(files)}"
    )


def shows_login(files: layout.Layout) -> bool:
    connection = http.client.HTTPConnection(ADDRESS, port(files), processes.patience())
    try:
        connection.request("GET", "/auth/login/")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
    if status == http.client.INTERNAL_SERVER_ERROR:
        raise LabError(f"Horizon's login page fails; see {files.log('horizon')}")
    return status == http.client.OK


def listen(files: layout.Layout) -> socket.socket:
    """On the port that it had before, if that is still free, or else on any."""
    if not importlib.util.find_spec("openstack_dashboard"):
        raise LabError("missing horizon; run 'sudo tools/bootstrap'")
    files.horizon.mkdir(mode=0o700, exist_ok=True)
    if not (files.horizon / "password").exists():
        (files.horizon / "password").write_text(secrets.token_hex(8))
    try:
        listener = socket.create_server((ADDRESS, port(files)))
    except OSError:
        listener = socket.create_server((ADDRESS, 0))
    (files.horizon / "port").write_text(str(listener.getsockname()[1]))
    return listener


def _install(files: layout.Layout, home: str, static: Path) -> None:
    """As docs/how-to/install.rst has it, but seen only on this host."""
    local = files.horizon / "local"
    for name in ("enabled", "local_settings.d"):
        shutil.copytree(
            _PANEL / name,
            local / name,
            ignore=shutil.ignore_patterns("__pycache__"),
            dirs_exist_ok=True,
        )
    (local / "__init__.py").touch()
    sessions, secret = files.horizon / "sessions", files.horizon / "secret"
    sessions.mkdir(exist_ok=True)
    if not secret.exists():
        secret.write_text(secrets.token_hex(32))
    (local / "local_settings.py").write_text(
        _SETTINGS.format(
            address=ADDRESS,
            port=port(files),
            secret=secret.read_text(),
            password=password(files),
            keystone=layout.KEYSTONE_URL,
            sessions=str(sessions),
            home=home,
            static=str(static),
        )
    )
    spec = importlib.util.find_spec("openstack_dashboard")
    assert spec and spec.origin
    stock = Path(spec.origin).with_name("local")
    if not stock.samefile(local):
        subprocess.run(["mount", "-n", "--bind", local, stock], check=True)


def _static_directory() -> Path:
    """Named after everything that decides what is collected and compressed."""
    versions = sorted(
        f"{each.name} {each.version}"
        for each in importlib.metadata.distributions()
        if each.name.lower().startswith(_BUNDLED)
    )
    enabled = (path.read_text() for path in sorted(_PANEL.glob("enabled/*.py")))
    inputs = "\n".join([*versions, _SETTINGS, *enabled])
    return layout.CACHE / f"horizon-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"


def _collect(static: Path) -> None:
    layout.CACHE.mkdir(mode=0o700, exist_ok=True)
    complete = static / "complete"
    with static.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        print("Compressing static files (once; later labs use a cache)", flush=True)
        shutil.rmtree(static, ignore_errors=True)
        # The panel's own files are in no bundle, and are served from where they are.
        for command in (
            ["collectstatic", "--noinput", "--ignore=flowtap"],
            ["compress"],
        ):
            settings = "--settings=openstack_dashboard.settings"
            argv = [sys.executable, "-m", "django", *command, settings]
            subprocess.run(argv, check=True)
        complete.touch()


def _serve(root: str, home: str, listener: str) -> None:
    static = _static_directory()
    _install(layout.Layout(Path(root)), home, static)
    _collect(static)
    argv = [
        str(layout.SCRIPTS / "pyuwsgi"),
        "--module=openstack_dashboard.wsgi:application",
        # A router in front, as browsers hold idle connections open.
        f"--http=fd://{listener}",
        "--http-timeout=300",
        f"--static-map=/static={_PANEL / 'static'}",
        f"--static-map=/static={static}",
        "--threads=8",
        "--master",
        "--need-app",
        "--die-on-term",
        "--worker-reload-mercy=3",
        "--buffer-size=65535",
        "--add-header=Connection: close",
    ]
    os.execv(argv[0], argv)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
