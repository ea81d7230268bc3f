import pytest

from flowtap_agent.switch.revalidation import edits_wrong_flows


@pytest.mark.parametrize(
    ("faulty", "sound"),
    [("2.17.7", "2.17.8"), ("3.0.4", "3.0.5"), ("3.1.0", "3.1.3"), ("3.1.2", "3.2.0")],
)
def test_the_releases_whose_cache_must_be_emptied(faulty, sound):
    answer = "ovs-vswitchd (Open vSwitch) {}\nDPDK 22.11.1\n"
    assert edits_wrong_flows(answer.format(faulty))
    assert not edits_wrong_flows(answer.format(sound))
