"""A run of Tempest passes only if tests really passed."""

import pytest
from stestr.repository import file

from tests.tempest import results

PASSES = [("ours.A.test_a[id-1]", "success"), ("theirs.B.test_b", "success")]


def outcomes(workspace, tests):
    repository = file.RepositoryFactory().initialise(str(workspace))
    for run in ([("ours.Earlier.test_run", "fail")], tests):
        stream = repository.get_inserter()
        stream.startTestRun()
        for name, status, *reason in run:
            for text in reason:
                stream.status(
                    name,
                    file_name="reason",
                    file_bytes=text.encode(),
                    mime_type="text/plain; charset=utf8",
                )
            stream.status(name, status)
        stream.stopTestRun()
    return results.read_last(workspace)


@pytest.mark.parametrize(
    ("tests", "faults"),
    [
        (PASSES, []),
        ([*PASSES, ("theirs.B.test_c", "skip", "No OVN")], []),
        ([*PASSES, ("theirs.B.test_c", "fail")], ["theirs.B.test_c: fail"]),
        ([*PASSES, ("ours.A.test_c", "inprogress")], ["ours.A.test_c: fail"]),
        ([*PASSES, ("tearDownClass (ours.A)", "fail")], ["ours.A: fail"]),
        ([*PASSES, ("setUpClass (ours.C)", "skip", "Off")], ["ours.C: skip Off"]),
        (
            [PASSES[0], ("theirs.B.test_b", "skip", "Off")],
            ["no test that matches ^theirs passed"],
        ),
    ],
)
def test_faults(tmp_path, tests, faults):
    found = results.faults(outcomes(tmp_path, tests), ["^ours", "^theirs"], "^ours")
    assert found == faults


def test_a_run_that_left_no_results_has_failed(tmp_path):
    assert results.faults(results.read_last(tmp_path / "absent"), ["^ours"], "^ours")


def test_the_summary_gives_the_reasons_for_skips(tmp_path):
    skips = [(f"setUpClass (theirs.{name})", "skip", "No OVN") for name in "CD"]
    tests = [*PASSES, *skips, ("ours.A.test_c", "fail")]
    assert list(results.summary(outcomes(tmp_path, tests))) == [
        "ours: 1 passed, 0 skipped, 1 failed",
        "theirs: 1 passed, 2 skipped, 0 failed",
        "  2 skipped: No OVN",
    ]
