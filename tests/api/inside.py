"""Run on a lab's control host: the plugin in this process, on the lab's database.

It shows what the API cannot: queries, small pools, a broker that is not there.
"""

import json
import socket
import sys

import oslo_messaging
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from neutron.common import config
from neutron.db.migration.models import head
from neutron_lib import context, rpc
from neutron_lib.db import api as db_api
from oslo_config import cfg

from flowtap.server import convergence, errors
from flowtap.server.db import migration, numbers
from flowtap.server.monitors import assignments
from flowtap.server.plugin import FlowTapPlugin
from flowtap.server.rpc import Endpoint
from flowtap.server.sweep import Sweep


def create(plugin, project_id, src, dst, **attributes):
    request = {"name": "", "owner": "", "tags": [], "admin_state_up": True}
    request |= {"project_id": project_id, "src_port_id": src, "dst_port_id": dst}
    body = {"flowtap": {**request, **attributes}}
    return plugin.create_flowtap(context.get_admin_context(), body)


def schema_differences(plugin):
    options = {"include_object": migration.is_ours, "compare_server_default": True}
    with db_api.CONTEXT_READER.get_engine().connect() as connection:
        alembic = MigrationContext.configure(connection, opts=options)
        return list(map(repr, compare_metadata(alembic, head.get_metadata())))


def queries(plugin, host, address, port_ids, untapped, project_id):
    statements = []
    sa.event.listen(
        db_api.CONTEXT_READER.get_engine(),
        "before_cursor_execute",
        lambda connection, cursor, statement, *_: statements.append(statement),
    )
    node = {"host": host, "address": address}
    admin = context.get_admin_context()
    event = type("Payload", (), {"resource_id": untapped})
    own, counts = {"project_id": [project_id]}, {}
    for name, call in {
        "list": lambda: plugin.get_flowtaps(admin, {"src_port_id": port_ids}),
        "policies": lambda: plugin.get_flowtap_policies(admin, own),
        "books": lambda: plugin.get_flowtap_address_books(admin, filters=own),
        "pull": lambda: Endpoint().pull(admin, host, port_ids),
        "fetch": lambda: Endpoint().fetch(admin, host, port_ids),
        "check_in": lambda: Endpoint().check_in(admin, node, ""),
        "untapped": lambda: plugin._port_changed("port", "after_delete", None, event),
    }.items():
        tries = []
        for _ in range(3):  # One may find that another test's node has gone silent.
            statements.clear()
            call()
            tries.append(sum(statement != "SELECT 1" for statement in statements))
        counts[name] = min(tries)
    return counts


def two_vlan_ids(plugin, project_id, sources, dst):
    numbers._VLAN_IDS = range(1, 3)
    results = []
    for src in sources:
        try:
            results.append(create(plugin, project_id, src, dst, delivery="vlan"))
        except errors.FlowTapLimitExceeded as error:
            results.append(str(error))
    return results


def one_vlan_id(plugin, project_id, sources, monitor_id):
    """Contracts beyond what the members have room for, and then room for the last."""
    numbers._VLAN_IDS = range(1, 2)
    admin = context.get_admin_context()
    taps = [create(plugin, project_id, s, None, monitor_id=monitor_id) for s in sources]
    plugin.delete_flowtap(admin, taps[0]["id"])
    Sweep()()
    return [*taps, plugin.get_flowtap(admin, taps[-1]["id"])]


def projects_of(plugin, questions):
    return [convergence.read(assignments.project_of, *each) for each in questions]


def create_and_delete(plugin, project_id, src, dst):
    tap = create(plugin, project_id, src, dst)
    plugin.delete_flowtap(context.get_admin_context(), tap["id"])
    return tap


def main(config_file, scenario, arguments):
    config.register_common_config_options()
    cfg.CONF(["--config-file", config_file])
    with socket.create_server(("127.0.0.1", 0)) as mute_broker:
        port = mute_broker.getsockname()[1]
        rpc.TRANSPORT = rpc.NOTIFICATION_TRANSPORT = oslo_messaging.get_rpc_transport(
            cfg.CONF, url=f"rabbit://127.0.0.1:{port}/"
        )
        result = globals()[scenario](FlowTapPlugin(), **json.loads(arguments))
        print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
