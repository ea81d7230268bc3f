"""What must hold of the Tempest plugin without a cloud."""

import ast
import subprocess
import sys
import types
from pathlib import Path

import pytest
from tempest.lib import exceptions

import flowtap_tempest_plugin
from flowtap_tempest_plugin.guests.command import CommandDriver

PACKAGE = Path(flowtap_tempest_plugin.__file__).parent


def test_every_test_has_an_id_of_its_own(tmp_path):
    """This also loads the plugin into Tempest, and imports each of its modules."""
    (tmp_path / "tempest.conf").touch()
    command = [Path(sys.executable).with_name("check-uuid"), "--package", PACKAGE.name]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env={"TEMPEST_CONFIG_DIR": tmp_path, "PYTHONPATH": PACKAGE.parent},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_imports_nothing_but_tempest():
    imported = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported}
    assert packages - sys.stdlib_module_names == {
        PACKAGE.name,
        "oslo_config",
        "tempest",
    }


def driver(cleanups, create="true", enter="echo {location}", delete="true"):
    options = types.SimpleNamespace(
        guest_create_command=create,
        guest_exec_command=enter,
        guest_delete_command=delete,
    )
    return CommandDriver(options, 60, lambda *cleanup: cleanups.append(cleanup))


def test_a_guests_values_stay_one_word_and_it_is_deleted(tmp_path):
    cleanups, odd = [], "rack 1; $(true) 'x"
    file = f"{tmp_path}/{{location}}"
    made = driver(cleanups, f"touch {file}", "printf %s, {port_id}", f"rm {file}")
    shell = made.boot("port", odd)
    assert [path.name for path in tmp_path.iterdir()] == [odd]
    assert shell(["a b", "{name}"]) == "port,a b,{name},"
    [(delete, *arguments)] = cleanups
    made.destroy("port")
    assert not list(tmp_path.iterdir())
    delete(*arguments)  # A second rm would fail.


@pytest.mark.parametrize(
    ("delete", "cause"),
    [
        (None, "is not set"),
        ("rm {nmae}", "has no value for 'nmae'"),
        ("rm {location}", "guest_locations"),
        ("rm 'open", "is malformed"),
    ],
)
def test_no_guest_is_made_that_could_not_be_deleted(tmp_path, delete, cause):
    made = driver([], f"touch {tmp_path}/guest", "env", delete)
    with pytest.raises(exceptions.InvalidConfiguration, match=cause) as caught:
        made.boot("port", None)
    assert "guest_delete_command" in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_command_that_fails_is_an_error():
    shell = driver([], enter="sh -c").boot("port", None)
    with pytest.raises(exceptions.CommandFailed, match="no python"):
        shell(["echo no python >&2; exit 127"])
