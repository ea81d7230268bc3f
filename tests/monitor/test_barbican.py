"""Keys come from a real Barbican, to the project that has granted them alone."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
from cryptography.fernet import Fernet
from keystoneauth1.adapter import Adapter

from flowtap.lab import layout, users
from flowtap.lab.certificates import Identity
from flowtap.monitor.daemon import keyring
from tests.harness import backends

pytest.importorskip("barbican", reason="tox -e barbican installs it")
pytestmark = pytest.mark.slow

PORT = 9311
URL = f"http://{layout.CONTROL_ADDRESS}:{PORT}"
SERVE = """
import sys, wsgiref.simple_server
from barbican.common import config
from paste import deploy
config.parse_args(config.CONF, ["--config-file", sys.argv[1]])
app = deploy.loadapp(f"config:{sys.argv[2]}")
wsgiref.simple_server.make_server(sys.argv[3], int(sys.argv[4]), app).serve_forever()
"""


@pytest.fixture
def barbican(lab, tmp_path):
    login = "\n".join(f"{k} = {v}" for k, v in users.credentials("service").items())
    (tmp_path / "barbican.conf").write_text(
        f"[DEFAULT]\nhost_href = {URL}\ndb_auto_create = true\n"
        f"[database]\nconnection = sqlite:///{tmp_path}/secrets\n"
        f"[simple_crypto_plugin]\nkek = {Fernet.generate_key().decode()}\n"
        f"[keystone_authtoken]\nauth_type = password\ninterface = public\n{login}\n"
    )
    paste = Path(sys.prefix, "etc/barbican/barbican-api-paste.ini")
    argv = [sys.executable, "-c", SERVE, tmp_path / "barbican.conf", paste]
    argv += [layout.CONTROL_ADDRESS, str(PORT)]
    env = os.environ | {"OS_BARBICAN_CONFIG_DIR": str(tmp_path), "HOME": str(tmp_path)}
    keystone = lab.connect("admin").identity
    with contextlib.ExitStack() as undo:
        service = keystone.create_service(type="key-manager", name="barbican")
        undo.callback(keystone.delete_service, service)
        keystone.create_endpoint(
            service_id=service.id, interface="public", url=URL, region_id=layout.REGION
        )
        with lab.control.network():
            process = undo.enter_context(
                backends.serving(argv, tmp_path / "log", PORT, env=env)
            )
        yield process


def test_a_grant_is_for_its_project_and_can_be_taken_back(
    lab, barbican, tmp_path, monkeypatch
):
    monkeypatch.setattr(keyring, "RENEW_SECONDS", 0)
    tenant, monitor = lab.connect("demo"), lab.connect("monitor")
    own, other = tenant.current_project_id, lab.connect("alt-demo").current_project_id
    pem = Identity(tmp_path).pem.strip()
    secret = tenant.key_manager.create_secret(
        name=f"{own}-shop", payload=pem, payload_content_type="text/plain"
    )
    name = f"barbican:{secret.secret_id}"
    rules = [{"speaks": [{"keys": [name]}]}]
    assignments = [{"project_id": each, "rules": rules} for each in (own, other)]

    secrets = Adapter(monitor.session, service_type="key-manager", version="1")

    def fetched(ring=None):
        ring = ring or keyring.Keyring(secrets, tmp_path)
        ring.refresh(assignments)
        found = json.loads(os.pread(ring.descriptor, 1 << 20, 0))
        assert "in its name" in found[other][name]["error"]
        return ring, found[own][name]

    assert "may read no such secret" in fetched()[1]["error"]
    grant = {"read": {"users": [monitor.current_user_id]}}
    acl = f"/secrets/{secret.secret_id}/acl"
    tenant.key_manager.put(acl, json=grant).raise_for_status()
    ring, entry = fetched()
    assert entry == {"pem": pem}
    tenant.key_manager.delete(acl).raise_for_status()
    assert "error" in fetched(ring)[1]

    tenant.key_manager.put(acl, json=grant).raise_for_status()
    ring, _ = fetched()
    barbican.kill()
    assert fetched(ring)[1] == {"pem": pem}
