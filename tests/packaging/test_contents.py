"""The wheel leaves nothing out, and Neutron and systemd can use what it has."""

import shutil
import zipfile

import pytest

from tests.packaging.installing import PACKAGES, ROOT, SHARE, run

OLDEST_RELEASE = "2026.1"  # Neutron 28


def test_a_wheel_built_without_a_compiler_has_every_file(tracked, pure_wheel):
    with zipfile.ZipFile(pure_wheel) as archive:
        names = {name.split(".data/data/")[-1] for name in archive.namelist()}
    code = {name for name in tracked if name.split("/")[0] in PACKAGES}
    samples = {
        f"{SHARE}/{name}"
        for name in tracked
        if name.startswith(("constraints", "etc/", "policies/"))
        and not name.startswith("etc/oslo-")
    }
    assert "ftc/language/grammar.lark" in code
    assert "flowtap/monitor/gate/wire/cache.bpf.o" in code
    assert pure_wheel.name.endswith("-py3-none-any.whl")
    assert {name for name in names if ".dist-info/" not in name} == code | samples


def test_the_oldest_supported_neutron_finds_every_migration():
    """neutron-db-manage silently passes over a release that is later than its own."""
    versions = ROOT / "flowtap/server/db/migration/alembic_migrations/versions"
    releases = {path.parents[1].name for path in versions.glob("*/*/*.py")}
    assert max(releases) <= OLDEST_RELEASE, f"move them to {versions / OLDEST_RELEASE}"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_finds_no_fault_in_the_units():
    units = sorted((ROOT / "etc/systemd").iterdir())
    said = run("systemd-analyze", "verify", *units)
    # An unknown setting is only a warning. The machine's own units may have some too.
    assert units and not [unit.name for unit in units if unit.name in said], said
