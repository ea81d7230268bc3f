"""Real databases, brokers and web servers, each for the length of a block.

They run in the network namespace of the calling thread, with their files in `home`.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.harness.waiting import holds

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(argv, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def serving(argv, log, port, is_ready=None, **options):
    """Yields the process once it listens, and is ready."""

    def is_up():
        assert process.poll() is None, log.read_text()
        listens = subprocess.check_output(["ss", "-Hltn", f"sport = {port}"])
        return listens and (is_ready is None or is_ready())

    with running(argv, log, **options) as process:
        assert holds(is_up, seconds=300, pause=0.1), log.read_text()
        yield process


def mariadb(home, address, port, *options):
    """root has no password, on loopback and at the socket ``home/socket``."""
    settings = [
        *("--no-defaults", "--user=root", f"--datadir={home}/data"),
        *("--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"),
        *("--innodb-use-native-aio=0", "--skip-name-resolve"),
    ]
    install = ["--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(
        ["mariadb-install-db", *settings, *install], check=True, capture_output=True
    )
    argv = [
        *("mariadbd", *settings, f"--socket={home}/socket", f"--port={port}"),
        *(f"--bind-address={address}", "--max-allowed-packet=64M"),
        *("--character-set-server=utf8mb4", *options),
    ]
    return serving(argv, home / "log", port, (home / "socket").exists)


@contextlib.contextmanager
def rabbitmq(home, address, port):
    """guest may log in from anywhere."""
    (home / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = {address}:{port}\nloopback_users = none\n"
    )
    (home / "plugins").write_text("[].")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(free_port()),
        "ERL_CRASH_DUMP_SECONDS": "0",
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": f"{home}/rabbitmq.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{home}/advanced.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{home}/plugins",
        "RABBITMQ_MNESIA_BASE": f"{home}/data",
        "RABBITMQ_LOG_BASE": str(home),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
            "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none "
            "-kernel inet_dist_use_interface {127,0,0,1}"
        ),
    }
    argv = ["/usr/lib/rabbitmq/bin/rabbitmq-server"]
    # Started here, or the broker would leave one behind as a daemon.
    with (
        running(["epmd"], home / "log", env=env),
        serving(argv, home / "log", port, env=env) as process,
    ):
        yield process


@contextlib.contextmanager
def postgres(address, port, identity=None, password=""):
    """It cannot run as root, so it has a folder of its own."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    with tempfile.TemporaryDirectory() as name:
        home, options = Path(name), {"user": "nobody", "cwd": name}
        shutil.chown(home, "nobody")
        install = [
            programs / "initdb",
            "-N",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        (home / "password").write_text(password or "unused")
        install += ["--pwfile=password", "data"]
        subprocess.run(install, check=True, capture_output=True, **options)
        method = "scram-sha-256" if password else "trust"
        (home / "data/pg_hba.conf").write_text(f"host all all all {method}\n")
        argv = [programs / "postgres", "-D", "data", "-F", "-k", "", "-h", address]
        argv += ["-p", str(port)]
        for name in ("server.crt", "server.key") if identity else ():
            (home / "data" / name).touch(0o600)
            (home / "data" / name).write_text(identity.pem)
            shutil.chown(home / "data" / name, "nobody")
            argv.append("--ssl=on")

        def is_ready():
            return "ready to accept" in (home / "log").read_text()

        with serving(argv, home / "log", port, is_ready, **options) as process:
            yield process
            # Killed, it would leave its shared memory behind.
            process.send_signal(signal.SIGQUIT)
            process.wait()


def redis(home, address, port):
    argv = ["redis-server", "--bind", address, "--port", str(port), "--dir", home]
    return serving([*argv, "--save", "", "--protected-mode", "no"], home / "log", port)


def nginx(home, http, port):
    """`http` is the inside of that block, and has a server on `port`."""
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (home / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; error_log stderr;\n"
        "events { worker_connections 4096; }\nhttp {\n"
        + "".join(f"{name}_temp_path {name};\n" for name in temporary)
        + f"{http}\n}}\n"
    )
    argv = ["nginx", "-e", "stderr", "-p", home, "-c", "nginx.conf"]
    return serving(argv, home / "log", port)
