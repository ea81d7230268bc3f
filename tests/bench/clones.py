"""Copy a bound port in Neutron's database. Its API takes ten minutes for a thousand."""

import itertools
import uuid

_DEPENDENTS = ("ml2_port_bindings", "ml2_port_binding_levels", "portsecuritybindings")
_numbers = itertools.count(1)


def of_port(lab, model_id, hosts):
    """The id and MAC of an ACTIVE copy on each of these hosts."""
    ports = [{"id": str(uuid.uuid4()), "mac_address": _mac()} for _ in hosts]
    attributes = _row(lab, "ports", "id", model_id)["standard_attr_id"]
    marks = [{"id": None, "description": port["id"]} for port in ports]
    _copy(lab, "standardattributes", "id", attributes, marks)
    query = "SELECT description, id FROM standardattributes WHERE description IN %s"
    made = dict(lab.sql(query, [[port["id"] for port in ports]]))
    own = [p | {"standard_attr_id": made[p["id"]], "status": "ACTIVE"} for p in ports]
    _copy(lab, "ports", "id", model_id, own)
    pairs = zip(ports, hosts, strict=True)
    bound = [{"port_id": port["id"], "host": host} for port, host in pairs]
    for table in _DEPENDENTS:
        _copy(lab, table, "port_id", model_id, bound)
    return ports


def delete_all(lab, network_id):
    lab.sql(
        "DELETE FROM standardattributes WHERE id IN"
        " (SELECT standard_attr_id FROM ports WHERE network_id = %s)",
        [network_id],
    )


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
    lab.sql(f"INSERT INTO {table} VALUES {', '.join(['%s'] * len(rows))}", rows)
