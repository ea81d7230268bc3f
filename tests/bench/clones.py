"""Copy rows in Neutron's database. Its API takes ten minutes for a thousand ports."""

import itertools
import uuid

_DEPENDENTS = ("ml2_port_bindings", "portsecuritybindings")
_LEVELS = "ml2_port_binding_levels"
_numbers = itertools.count(1)


def of_port(lab, model_id, hosts):
    """The id and MAC of an ACTIVE copy on each of these hosts."""
    ports = _copies(lab, model_id, hosts, "ACTIVE")
    return [{name: port[name] for name in ("id", "mac_address")} for port in ports]


def tagged(lab, model_id, tags):
    """An unbound copy with each of these addresses, and with its tag."""
    ports = _copies(lab, model_id, [""] * len(tags), "DOWN")
    pairs = list(zip(ports, tags, strict=True))
    fixed = [{"port_id": port["id"], "ip_address": ip} for port, ip in pairs]
    _copy(lab, "ipallocations", "port_id", model_id, fixed)
    _insert(lab, "tags", [[port["standard_attr_id"], tags[ip]] for port, ip in pairs])


def of_resource(lab, table, model_id, changes):
    """A copy with each of these changes, and with standard attributes of its own."""
    rows = [each | {"id": str(uuid.uuid4())} for each in changes]
    attributes = _row(lab, table, "id", model_id)["standard_attr_id"]
    marks = [{"id": None, "description": row["id"]} for row in rows]
    _copy(lab, "standardattributes", "id", attributes, marks)
    query = "SELECT description, id FROM standardattributes WHERE description IN %s"
    made = dict(lab.sql(query, [[row["id"] for row in rows]]))
    own = [row | {"standard_attr_id": made[row["id"]]} for row in rows]
    _copy(lab, table, "id", model_id, own)
    return own


def delete_all(lab, network_id, macs="%"):
    lab.sql(
        "DELETE FROM standardattributes WHERE id IN (SELECT standard_attr_id FROM ports"
        " WHERE network_id = %s AND mac_address LIKE %s)",
        [network_id, macs],
    )


def _copies(lab, model_id, hosts, status):
    ports = [{"mac_address": _mac()} for _ in hosts]
    own = of_resource(lab, "ports", model_id, [p | {"status": status} for p in ports])
    pairs = zip(own, hosts, strict=True)
    bound = [{"port_id": port["id"], "host": host} for port, host in pairs]
    for table in (*_DEPENDENTS, *([_LEVELS] if any(hosts) else [])):
        _copy(lab, table, "port_id", model_id, bound)
    return own


def _mac():
    return "fa:16:3f:" + next(_numbers).to_bytes(3).hex(":")


def _row(lab, table, key, value):
    names = [column[0] for column in lab.sql(f"SHOW COLUMNS FROM {table}")]
    (values,) = lab.sql(f"SELECT * FROM {table} WHERE {key} = %s", [value])
    return dict(zip(names, values, strict=True))


def _copy(lab, table, key, value, changes):
    """Changes of columns that the table lacks are ignored."""
    model = _row(lab, table, key, value)
    rows = [[each.get(name, old) for name, old in model.items()] for each in changes]
    _insert(lab, table, rows)


def _insert(lab, table, rows):
    lab.sql(f"INSERT INTO {table} VALUES {', '.join(['%s'] * len(rows))}", rows)
