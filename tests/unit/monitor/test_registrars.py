"""A configuration names one registrar, and saved state is good only for its seat."""

import json

import pytest
from oslo_config import cfg

from flowtap.monitor import config
from flowtap.monitor.daemon.keyring import Keyring
from flowtap.monitor.daemon.membership import Membership
from flowtap.monitor.daemon.neutron import Neutron
from flowtap.monitor.daemon.pods import Pods
from flowtap.monitor.errors import MonitorError

FOR_PODS = "pods_socket = nowhere\nmode = inline"
FOR_VMS = "port_id = p\n[service_auth]\nauth_type = none"
# As it was written when Neutron was the only registrar.
SAVED = {
    "seat": ["ids", "p", None],
    "monitor": ["its-id", True, True],
    "member_id": "m",
    "answer": {"version": "3", "assignments": []},
    "confirmed": 1.0,
    "tenures": [],
}


@pytest.fixture
def configured(tmp_path):
    def read(text):
        path = tmp_path / "monitor.conf"
        path.write_text(f"[member]\nmonitor = ids\ninterface = lo\n{text}\n")
        conf = cfg.ConfigOpts()
        config.register(conf)
        conf(["--config-file", str(path)])
        return conf

    return read


@pytest.mark.parametrize(
    "registrar, text, said",
    [
        (Pods, "pods_socket = nowhere", "needs mode"),
        (Pods, f"{FOR_PODS}\nreturn_interface = eth1", "return_interface is for"),
        (Neutron, f"mode = inline\n{FOR_VMS}", "mode needs pods_socket"),
    ],
)
def test_options_that_do_not_fit_are_named(configured, registrar, text, said):
    with pytest.raises(MonitorError, match=said):
        registrar(configured(text))


def test_saved_state_opens_for_the_same_seat_alone(configured, tmp_path):
    def saved_member(registrar):
        return Membership(registrar, path).member_id

    inline = Pods(configured(FOR_PODS))
    (path := tmp_path / "member.json").write_text(json.dumps(SAVED))
    assert saved_member(Neutron(configured(FOR_VMS))) == "m"
    assert saved_member(inline) is None
    path.write_text(json.dumps(SAVED | {"seat": inline.seat}))
    assert saved_member(inline) == "m"
    assert saved_member(Pods(configured(FOR_PODS.replace("inline", "passive")))) is None


def test_without_barbican_only_files_give_keys(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/web.pem").write_text("a key")
    rules = [{"speaks": [{"keys": ["file:web", "barbican:other"]}]}]
    ring = Keyring(None, tmp_path)
    ring.refresh([{"project_id": "shop", "rules": rules}])
    with open(f"/proc/self/fd/{ring.descriptor}") as file:
        found = json.load(file)["shop"]
    assert found["file:web"] == {"pem": "a key"}
    assert "file:NAME" in found["barbican:other"]["error"]
    assert ring.is_complete
