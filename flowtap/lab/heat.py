"""Real Heat with FlowTap's resource types, for a lab that asks for it."""

import importlib.util
import secrets
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path

from flowtap.lab import daemon, layout, users
from flowtap.lab.daemon import Kind, Service
from flowtap.lab.errors import LabError
from flowtap.lab.host import Argv, Host
from flowtap.lab.ini import write
from flowtap.lab.layout import Layout
from flowtap.lab.options import Options

_PORT = 8004
URL = f"http://{layout.CONTROL_ADDRESS}:{_PORT}/v1/%(project_id)s"
#: What an operator puts into one of Heat's ``plugin_dirs``.
PLUGIN = "from flowtap.as_code.heat import resource_mapping\n"


def check_machine() -> None:
    if not importlib.util.find_spec("heat"):
        raise LabError(
            "Heat is not installed; in the checkout, run "
            f"'{layout.SCRIPTS}/pip install -c constraints.txt openstack-heat'"
        )


def write_files(files: Layout) -> None:
    plugins = files.root / "heat-plugins"
    plugins.mkdir()
    (plugins / "flowtap.py").write_text(PLUGIN)
    shipped = Path(sysconfig.get_path("data"), "etc/heat")
    login = {"auth_type": "password", **users.credentials("service")}
    write(
        files.config("heat"),
        {
            "DEFAULT": {
                "transport_url": layout.TRANSPORT_URL,
                "use_stderr": True,
                "graceful_shutdown_timeout": 5,
                "auth_encryption_key": secrets.token_hex(16),
                "num_engine_workers": 1,
                "plugin_dirs": plugins,
                "environment_dir": shipped / "environment.d",
                "template_dir": shipped / "templates",
            },
            "database": {"connection": files.database_url("heat")},
            "paste_deploy": {"api_paste_config": shipped / "api-paste.ini"},
            "keystone_authtoken": {
                **login,
                "www_authenticate_uri": layout.KEYSTONE_URL,
                "interface": "public",
                "service_type": "orchestration",
            },
            # A trust has the scope of the stack's project, so its user must have none.
            "trustee": {k: v for k, v in login.items() if not k.startswith("project")},
        },
    )


def create_schema(files: Layout, control: Host, sql: Callable[[str], object]) -> None:
    sql("CREATE DATABASE heat CHARACTER SET utf8")
    manage = layout.SCRIPTS / "heat-manage"
    control.check([manage, "--config-file", files.config("heat"), "db_sync"])


def _control(options: Options) -> Iterable[int | None]:
    return [None] if "heat" in options.features else []


def _api(service: Service) -> Argv:
    server = daemon.uwsgi("heat.wsgi.api", _PORT, workers=1, threads=4)
    return [*server(service), f"--pyargv=--config-file {service.files.config('heat')}"]


KINDS = {
    "heat-engine": Kind(
        lambda service: [
            layout.SCRIPTS / "heat-engine",
            *("--config-file", service.files.config("heat")),
        ],
        daemon.logs("Starting engine_worker"),
        needs=("keystone", "rabbitmq"),
        nodes=_control,
    ),
    "heat-api": Kind(
        _api, daemon.serves(_PORT, workers=1), needs=("heat-engine",), nodes=_control
    ),
}
