"""A daemon's configuration, judged by what Neutron lets its credential do."""

import configparser

import pytest
from keystoneauth1 import loading, session

from tests.dashboard.browser import PANEL
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow


def test_the_file_logs_in_for_the_daemons_job_alone(browser, client, site, downloads):
    monitor = client.create_monitor(name="site-own")
    browser.open(f"{PANEL}monitors/")
    browser.act("monitors", monitor.id, "credential")
    browser.fill(interface="ens 4")
    browser.submit()
    assert "such as ens4" in browser.text(".has-error .help-block")
    browser.fill(interface="ens4", port_id="site-web")
    browser.click(".modal-footer .btn-primary")
    path = downloads / "flowtap-monitor.conf"
    assert holds(path.exists)

    file = configparser.ConfigParser(interpolation=None)
    file.read(path)
    member = {"monitor": monitor.id, "interface": "ens4", "port_id": site.web.port_id}
    assert dict(file["member"]) == member
    login = dict(file["service_auth"])
    where = {"service_type": "network", "region_name": login.pop("region_name", None)}
    loader = loading.get_plugin_loader(login.pop("auth_type"))
    cloud = client.connection
    # Only the lab's own HTTP session leads into its namespace.
    daemon = session.Session(loader.load_from_options(**login), cloud.session.session)

    def status(path):
        return daemon.get(path, endpoint_filter=where, raise_exc=False).status_code

    assert status(f"/v2.0/flowtap-monitors/{monitor.id}") == 200
    assert status("/v2.0/ports") == 401
    cloud.identity.delete_application_credential(
        cloud.current_user_id, login["application_credential_id"]
    )
