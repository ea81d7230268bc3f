from flowtap_agent.health.tunnels import Prober

SMALL, LARGE = ("192.0.2.2", 64), ("192.0.2.2", 1514)


def rounds(prober, count, answering):
    for _ in range(count):
        for probe, frame in prober.next_round().items():
            assert len(frame) == probe[1]
            if probe in answering:
                prober.answered(frame)
    return prober.crosses


def test_a_node_is_lost_after_three_misses_and_back_at_the_first_answer():
    prober = Prober(misses=3)
    assert prober.watch([SMALL, LARGE]).keys() == {SMALL, LARGE}
    assert rounds(prober, 1, [SMALL, LARGE]) == {SMALL: True, LARGE: True}
    assert rounds(prober, 3, []) == {SMALL: True, LARGE: True}
    assert rounds(prober, 1, []) == {SMALL: False}
    # The large probe's misses during the outage are not held against the MTU.
    assert rounds(prober, 2, [SMALL]) == {SMALL: True}
    assert rounds(prober, 3, [SMALL]) == {SMALL: True, LARGE: False}


def test_a_frame_that_we_did_not_send_is_no_answer():
    prober = Prober(misses=3)
    frame = prober.watch([SMALL])[SMALL]
    assert not prober.answered(frame[:14] + bytes(50))
    assert prober.crosses == {}
