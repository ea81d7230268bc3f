"""The lab fixtures, and the markers that every test directory shares."""

import dataclasses
import os
import shutil
import signal
import uuid

import pytest

NO_ZEEK = "zeek is not on PATH"
BACKEND = os.environ.get("FLOWTAP_BACKEND") or "ovs"


def pytest_configure(config):
    config.addinivalue_line("markers", "lab: uses a lab, so needs root (automatic)")
    config.addinivalue_line("markers", "slow: left to tox -e slow by tools/test")
    config.addinivalue_line("markers", f"zeek: skipped where {NO_ZEEK}")
    config.addinivalue_line("markers", "ovs: left out unless FLOWTAP_BACKEND is ovs")
    config.addinivalue_line("markers", "ovn: left out unless FLOWTAP_BACKEND is ovn")
    config.addinivalue_line("markers", "cross_section: run on OVN too by tools/test")


# Before pytest's own hook, so that "-m lab" sees the marker.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    other = "ovn" if BACKEND == "ovs" else "ovs"
    config.hook.pytest_deselected(
        items=[i for i in items if i.get_closest_marker(other)]
    )
    items[:] = [item for item in items if not item.get_closest_marker(other)]
    has_zeek = shutil.which("zeek")
    for item in items:
        if {"lab", "make_lab"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.lab)
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if item.get_closest_marker("zeek") and not has_zeek:
            item.add_marker(pytest.mark.skip(reason=NO_ZEEK))


def _group(item):
    """Tests of one group run in order, in one process of ``-n 2 --dist loadgroup``.

    Each process has a lab, so the two groups that use it go side by side.
    """
    if item.path.parent.name == "pods":
        return item.path.stem
    if "lab" not in getattr(item, "fixturenames", ()):
        return "alone"
    return "packets" if item.path.parent.name == "datapath" else "api"


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    count = sum(NO_ZEEK in str(report.longrepr) for report in skipped)
    if count:
        terminalreporter.write_line(
            f"{count} Zeek tests were skipped: {NO_ZEEK}", yellow=True
        )


def new_lab(options):
    from flowtap.lab.lab import Lab

    without = set(filter(None, os.environ.get("FLOWTAP_LAB_WITHOUT", "").split(",")))
    options = dataclasses.replace(
        options,
        datapath=os.environ.get("FLOWTAP_DATAPATH") or options.datapath,
        backend=BACKEND,
        without=options.without | without,
    )
    # A run that is told to end must still take its labs down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab = Lab(f"test-{uuid.uuid4().hex[:8]}")
    lab.up(options)
    return lab


@pytest.fixture(scope="session")
def take_down(request, tmp_path_factory):
    """Ends a lab. After a failure, its logs stay among pytest's temporary files."""

    def end(lab):
        try:
            if request.session.testsfailed:
                kept = tmp_path_factory.getbasetemp() / f"logs-{lab.name}"
                shutil.copytree(lab.files.root / "log", kept)
        finally:
            lab.down()

    return end


@pytest.fixture(scope="session")
def lab(take_down):
    """The running lab that FLOWTAP_LAB names, or else one for this test run."""
    from flowtap.lab.lab import Lab
    from flowtap.lab.options import Options

    name = os.environ.get("FLOWTAP_LAB")
    if name and Lab(name).is_up():
        running = Lab(name)
        datapath = running.options.datapath
        if (os.environ.get("FLOWTAP_DATAPATH") or datapath) != datapath:
            pytest.fail(f"lab {name} runs {datapath}, against FLOWTAP_DATAPATH")
        if running.options.backend != BACKEND:
            pytest.fail(f"set FLOWTAP_BACKEND={running.options.backend} for lab {name}")
        yield running
        return
    own = new_lab(Options(features=frozenset({"dhcp", "l3"})))
    yield own
    take_down(own)


@pytest.fixture(scope="module")
def make_lab(take_down):
    """Brings up a lab with the given options, until the end of the module."""
    labs = []

    def make(options):
        labs.append(new_lab(options))
        return labs[-1]

    yield make
    for made in labs:
        take_down(made)
