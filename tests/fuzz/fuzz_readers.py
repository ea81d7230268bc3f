"""Any bytes get a verdict from each protocol's reader, and leave nothing held."""

import atheris
import fuzzing

with atheris.instrument_imports(include=["flowtap"]):
    from tests.harness.court import Court
    from tests.unit.judge import test_damage

# An input is the number of a sample, and then turns. Each begins with its sender.
TURN = b"<turn>"
SAMPLES = list(test_damage.SAMPLES.values())
COURTS = [Court(test_damage.RULES | {"mode": mode}) for mode in ("enforce", "audit")]


def target(data):
    first, *turns = data.split(TURN)
    protocol = SAMPLES[sum(first) % len(SAMPLES)][0]
    turns = [(bool(turn[0] & 1), turn[1:]) for turn in turns if len(turn) > 1]
    for court in COURTS if turns else ():
        test_damage.play(court, protocol, turns)
        assert test_damage.held(court) == 0


if __name__ == "__main__":
    seeds = [
        TURN.join([bytes([number]), *(bytes([way]) + data for way, data in turns)])
        for number, (_, turns) in enumerate(SAMPLES)
    ]
    fuzzing.run(target, seeds, [TURN.decode(), "\r\n"])
