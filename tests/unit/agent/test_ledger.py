import random

import pytest

from flowtap.model.contract import Direction
from flowtap.sync import Outcome
from flowtap_agent.compile.flows import Tally
from flowtap_agent.switch.counters import Ledger

TALLY = Tally("c", Direction.EGRESS, Outcome.DELIVERED)


@pytest.mark.parametrize("seed", range(20))
def test_the_server_can_add_up_every_packet_despite_resets_and_lost_replies(seed):
    rng, ledger = random.Random(seed), Ledger()
    in_switch = truth = last = total = 0

    def send(may_fail):
        nonlocal last, total
        for (reading,) in ledger.unsent():
            total += reading.packets - (last if reading.packets >= last else 0)
            last = reading.packets
            if may_fail and rng.random() < 0.5:
                return

    for _ in range(50):
        packets = rng.randint(0, 9)
        in_switch += packets
        truth += packets
        counts = {TALLY: (in_switch, in_switch * 60)}
        if rng.random() < 0.3:
            ledger.close(counts)
            in_switch = 0
        else:
            ledger.record(counts)
        if rng.random() < 0.3:
            send(may_fail=True)
    send(may_fail=False)
    assert total == truth == ledger.totals["egress", "delivered"]


def test_sending_ends_although_readings_keep_coming():
    ledger, calls = Ledger(), 0
    ledger.record({TALLY: (1, 60)})
    for calls, _ in enumerate(ledger.unsent(), 1):
        ledger.record({TALLY: (calls + 1, 60 * (calls + 1))})
        assert calls < 5
    assert calls == 1
