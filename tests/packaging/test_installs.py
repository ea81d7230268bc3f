"""The wheel, the sdist and a git URL each install, and do the main job."""

import json
import tarfile
import uuid

import pytest

# A test's time includes that of the installations that it is the first to need.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PLAIN = ("flowtap.client", "flowtap.model", "ftc.cli", "ftc.cloud", "ftc.suggest")
EXTRAS = {
    "server": "flowtap.server",
    "agent": "flowtap_agent",
    "ovn": "flowtap_agent.ovn",
    "serve": "ftc",
    "edge": "flowtap.edge",
    "pods": "flowtap.pods",
    "monitor": "flowtap.monitor",
    "dashboard": "flowtap.dashboard",
    "tempest": "flowtap_tempest_plugin",
}
# What Neutron, Horizon or Tempest has done by the time that it loads ours.
PRELUDES = {
    "dashboard": """
import os, django
os.environ["DJANGO_SETTINGS_MODULE"] = "openstack_dashboard.test.settings"
django.setup()
""",
}
IMPORT_ALL = """
import importlib, pkgutil, sys
for top in sys.argv[1:]:
    path = importlib.import_module(top).__path__
    for module in pkgutil.walk_packages(path, f"{top}."):
        # They come with the extra pods.
        if module.name.startswith(("ftc.cluster.", "ftc.facts.kubernetes")):
            continue
        # These two run when they are imported.
        if not module.name.endswith((".__main__", ".alembic_migrations.env")):
            print(importlib.import_module(module.name).__name__)
"""


def test_the_three_install_the_same_files(installs):
    first, *others = (venv.files() for venv in installs.values())
    assert any(name.endswith("/EXPAND_HEAD") for name in first)
    for other in others:
        assert not {name for name, _ in first.items() ^ other.items()}


def test_the_gate_is_compiled_where_there_is_a_compiler(installs):
    judge = "lib/*/site-packages/flowtap/monitor/gate/judge/*.so"
    compiled = {kind for kind, venv in installs.items() if any(venv.path.glob(judge))}
    assert compiled == {"wheel", "sdist"}


def test_the_sdist_has_the_whole_project(tracked, sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert not {name for name in tracked if not name.startswith(".")} - names


def test_the_plain_install_has_no_server(plain):
    assert plain.has("openstack")
    assert not [m for m in ("neutron", "neutron_lib", "horizon") if plain.has(m)]


def test_the_plain_install_plans_offline(plain, tmp_path):
    facts = tmp_path / "facts.json"
    web, waf = str(uuid.uuid4()), str(uuid.uuid4())
    facts.write_text(json.dumps({"flowtap:port_tags": [[web, "public"], [waf, "waf"]]}))
    policy = plain.share / "policies/public-waf.dl"
    plan = plain.run("ftc", "plan", policy, "--facts", facts, status=2)
    assert all(word in plan for word in ("redirect", web, waf)), plan


def test_the_plain_install_has_all_that_it_imports(installs):
    assert "ftc.cloud.apply" in installs["wheel"].run(
        "python", "-c", IMPORT_ALL, *PLAIN
    )


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("ftc serve", "serve"),
        ("flowtap-monitor", "monitor"),
        ("flowtap-lab up", "lab"),
        ("flowtap-agent", "ovn"),
        ("flowtap-edge plan", "edge"),
        ("flowtap-pods status", "pods"),
    ],
)
def test_a_command_names_its_missing_extra(installs, command, extra):
    said = installs["wheel"].run(*command.split(), status=1)
    assert f"install networking-flowtap[{extra}]" in said and "Traceback" not in said


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_has_all_that_it_imports(install, extra):
    venv = install("wheel", extra)
    script = PRELUDES.get(extra, "") + IMPORT_ALL
    assert f"{EXTRAS[extra]}." in venv.run("python", "-c", script, EXTRAS[extra])
    assert venv.has("neutron") == (extra in ("server", "agent"))
    if extra == "monitor":
        assert "--config-file" in venv.run("flowtap-monitor", "--help")
    if extra == "ovn":
        assert "--remove" in venv.run("flowtap-agent", "--help")
    if extra == "serve":
        assert "--config-file" in venv.run("ftc", "serve", "--help")
