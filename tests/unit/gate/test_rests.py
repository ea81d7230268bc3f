import pytest

from flowtap.monitor.gate.zeek.rests import Rests

NOISY, QUIET = 1, 2


@pytest.mark.parametrize("took", [0.03, 0.19, 5])
def test_a_costly_project_rests_as_long_as_it_took_while_others_ask(took):
    rests = Rests()
    rests.note(NOISY, took, 100, is_alone=False)
    assert rests.left(NOISY, 100, is_idle=False) == pytest.approx(took)
    rests.note(QUIET, 0.001, 100 + took - 0.01, is_alone=False)
    assert rests.left(NOISY, 100 + took - 0.01, is_idle=True) == pytest.approx(0.01)
    assert rests.left(NOISY, 100 + took, is_idle=False) == 0
    assert rests.left(QUIET, 100 + took - 0.01, is_idle=False) == 0


def test_a_rest_ends_when_nobody_uses_the_time():
    rests = Rests()
    rests.note(NOISY, 5, 100, is_alone=False)
    assert rests.left(NOISY, 100, is_idle=True) == pytest.approx(0.02)
    assert rests.left(NOISY, 100.03, is_idle=True) == 0


@pytest.mark.parametrize(("took", "is_alone"), [(0.01, False), (5, True)])
def test_neither_everyday_traffic_nor_a_lone_project_rests(took, is_alone):
    rests = Rests()
    rests.note(NOISY, took, 100, is_alone)
    assert rests.left(NOISY, 100, is_idle=False) == 0
