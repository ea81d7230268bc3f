import json
import os
import subprocess

import pytest

from flowtap.pods.cni.installation import Installation
from flowtap.pods.errors import PodsError

FLANNEL = {"type": "flannel", "delegate": {"hairpinMode": True}}
PORTMAP = {"type": "portmap", "capabilities": {"portMappings": True}}


@pytest.fixture
def installation(tmp_path):
    (tmp_path / "bin").mkdir()
    return Installation(tmp_path / "bin", tmp_path, tmp_path / "state")


def network(*plugins):
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": list(plugins)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_plugin_joins_the_first_network_once_and_leaves_it(
    installation, tmp_path, encoding
):
    first, second = tmp_path / "10-a.conflist", tmp_path / "20-b.conflist"
    for path in (first, second):
        path.write_text(
            json.dumps(network(FLANNEL, PORTMAP), indent=1), encoding, newline="\r\n"
        )
    untouched = second.read_bytes()
    assert installation.ensure() == installation.ensure() == "pods"
    *others, ours = json.loads(first.read_text())["plugins"]
    assert others == [FLANNEL, PORTMAP] and ours["direct"] is True
    installation.remove()
    assert json.loads(first.read_text()) == network(FLANNEL, PORTMAP)
    assert second.read_bytes() == untouched and not os.listdir(tmp_path / "bin")


@pytest.mark.parametrize(
    "other",
    [
        {"type": "calico"},
        {"type": "cilium-cni"},
        {"type": "bandwidth", "egressRate": 1000},
        {"type": "flannel", "delegate": {"portIsolation": True}},
    ],
)
@pytest.mark.parametrize("comes_later", [False, True])
def test_no_frame_goes_round_a_plugin_that_may_filter(
    installation, tmp_path, other, comes_later
):
    path, plugins = tmp_path / "10-a.conflist", [FLANNEL]
    if comes_later:
        path.write_text(json.dumps(network(FLANNEL)))
        assert installation.ensure()
        plugins = json.loads(path.read_text())["plugins"]
    path.write_text(json.dumps(network(*plugins, other)))
    assert installation.ensure() == ""
    chained = json.loads(path.read_text())["plugins"]
    assert [each["direct"] for each in chained if "direct" in each] == [False]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "no network yet"),
        ("{", "is not JSON"),
        ('{"type": "bridge"}', "conflist"),
    ],
)
def test_a_network_that_cannot_be_chained_is_left_alone(
    installation, tmp_path, text, words
):
    path = tmp_path / "10-a.conf"
    if text:
        path.write_text(text)
    with pytest.raises(PodsError, match=words):
        installation.ensure()
    assert not text or path.read_text() == text


@pytest.mark.parametrize(
    ("command", "code"), [("ADD", 11), ("STATUS", 50), ("DEL", None), ("VERSION", None)]
)
def test_the_installed_plugin_runs_alone(installation, tmp_path, command, code):
    (tmp_path / "10-a.conflist").write_text(json.dumps(network(FLANNEL)))
    installation.ensure()
    ours = json.loads((tmp_path / "10-a.conflist").read_text())["plugins"][-1]
    done = subprocess.run(
        [tmp_path / "bin/flowtap"],
        input=json.dumps(ours),
        env={"CNI_COMMAND": command, "PATH": os.defpath},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout or "{}").get("code") == code
    assert done.returncode == bool(code)
