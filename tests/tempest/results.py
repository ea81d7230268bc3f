"""Read the results of a Tempest run, and judge them."""

import collections
import re
from typing import NamedTuple

import subunit
import testtools
from stestr.repository import abstract, file


class Outcome(NamedTuple):
    #: A test's dotted name, or a class's if its set-up or tear-down is meant.
    test: str
    status: str
    reason: str = ""


def read(stream):
    outcomes = []

    def take(test):
        name = re.sub(r"^\w+ \((.*)\)$", r"\1", test["id"])
        reason = test["details"].get("reason")
        if test["status"] != "exists":
            text = reason.as_text() if reason else ""
            outcomes.append(Outcome(name, test["status"], text))

    result = testtools.StreamToDict(take)
    result.startTestRun()
    subunit.ByteStreamToStreamResult(stream).run(result)
    result.stopTestRun()
    return outcomes


def read_last(workspace):
    """The newest run in stestr's repository, if it has one."""
    try:
        run = file.RepositoryFactory().open(str(workspace)).get_latest_run()
    except (abstract.RepositoryNotFound, KeyError):
        return []
    return read(run.get_subunit_stream())


def summary(outcomes):
    packages = collections.defaultdict(list)
    for outcome in outcomes:
        packages[outcome.test.partition(".")[0]].append(outcome)
    for package, own in sorted(packages.items()):
        passed = sum(outcome.status == "success" for outcome in own)
        skips = collections.Counter(o.reason for o in own if o.status == "skip")
        failed = len(own) - passed - skips.total()
        yield f"{package}: {passed} passed, {skips.total()} skipped, {failed} failed"
        for reason, count in skips.most_common():
            yield f"  {count} skipped: {reason}"


def faults(outcomes, regexes, never_skipped):
    """Tempest is content with a run in which all was skipped, and we are not."""
    found = [
        f"{outcome.test}: {outcome.status} {outcome.reason}".strip()
        for outcome in outcomes
        if outcome.status != "success"
        and (outcome.status != "skip" or re.search(never_skipped, outcome.test))
    ]
    passed = [outcome.test for outcome in outcomes if outcome.status == "success"]
    return found + [
        f"no test that matches {regex} passed"
        for regex in regexes
        if not any(re.search(regex, test) for test in passed)
    ]
