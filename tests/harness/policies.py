"""What ftc compiles a policy to, for tests that give rules straight to a gate."""

import json

from tests.unit.ftc import store


def compiled(text, addresses):
    """The rules by port. Each port's id and tag are its name in `addresses`."""
    facts = store.cloud(addresses)
    # The model cloud's DHCP port would take one of the addresses.
    facts["neutronv2:fixed_ips"] = [
        row for row in facts["neutronv2:fixed_ips"] if row[0] in addresses
    ]
    said = store.decide(text, facts)
    assert not said.warnings and not said.uncovered, said
    contracts = said.without_books(said.owners).contracts
    return {one.src_port_id: json.loads(one.rules) for one in contracts}
