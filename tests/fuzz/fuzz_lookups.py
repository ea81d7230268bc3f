"""Any DNS gets an outcome, over UDP and TCP, and teaches only what can be announced."""

import ipaddress

import atheris
import fuzzing

with atheris.instrument_imports(include=["flowtap", "dns"]):
    from flowtap.model import rules
    from flowtap.model.rules import leases
    from flowtap.model.rules.lookups import Lookups, Packet, Tcp
    from flowtap.model.rules.names import Names
    from tests.unit.judge import test_names as samples

TURN = b"<turn>"
NAMES = Names(rules.parse(samples.LIMITED))


def target(data):
    first, *turns = data.split(TURN)
    lookups, places = Lookups(NAMES, leases.Leases()), [1, 1]
    lookups.hear(Packet(False, samples.ENDS, b"", Tcp(0, 1, samples.SYN | 16)), 0)
    for turn in filter(None, turns):
        asks, payload = bool(turn[0] & 1), turn[1:]
        tcp = Tcp(places[asks], 0, samples.ACK) if first else None
        places[asks] += len(payload)
        found = lookups.hear(Packet(asks, samples.ENDS, payload, tcp), 0).leases
        told = [
            x for p in leases.announcements(found, 0) for x in leases.announced(p, 0)
        ]
        assert [each.target for each in told] == [each.target for each in found]
        assert all(ipaddress.ip_address(each.target) for each in found if each.service)


if __name__ == "__main__":
    name = "api.example.com"
    records = f"{name}. 9 CNAME a.test.", "a.test. 9 A 192.0.2.1", "a.test. 9 AAAA ::2"
    pair = samples.query(name).to_wire(), samples.answer(name, *records)
    seeds = [
        TURN.join([first, b"\1" + wrap(pair[0]), b"\0" + wrap(pair[1])])
        for first, wrap in ((b"", bytes), (b"tcp", samples.framed))
    ]
    fuzzing.run(target, seeds, [TURN.decode()])
