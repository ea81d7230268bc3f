"""The shipped cloud-init data and unit make a Debian guest a working member."""

import base64
import contextlib
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from flowtap.lab import layout, monitor, users
from flowtap.lab.nova import image
from tests.harness.tenant import OPEN_TCP
from tests.harness.waiting import holds
from tests.nova.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

CHECKOUT = Path(__file__).parents[2]
# Where tools/build-guest puts it.
DEBIAN = layout.CACHE / "debian"
INSTALL_SECONDS = 2400


@contextlib.contextmanager
def serving(vm, directory):
    argv = [sys.executable, "-m", "http.server", "-d", directory, str(OPEN_TCP)]
    process = vm.vm.popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield f"http://{vm.ip}:{OPEN_TCP}"
    finally:
        process.kill()
        process.wait()


def route_to_the_api(cloud, network):
    """A VM that is the network's gateway, and has the source archive."""
    tenant = cloud.tenant
    subnet = tenant.api.get_subnet(network.subnet_ids[0])
    fixed = {"fixed_ips": [{"ip_address": subnet.gateway_ip}]}
    (gateway,) = tenant.vms(gateway=(network, 1, fixed))
    monitor.connect_to_api(cloud.lab, gateway.vm)
    gateway.vm.configure(
        "echo 1 > /proc/sys/net/ipv4/ip_forward",
        "nft add table nat",
        "nft add chain nat out '{ type nat hook postrouting priority 0; }'",
        f"nft add rule nat out ip daddr {layout.CONTROL_ADDRESS} masquerade",
    )
    return gateway


def credential_for(cloud):
    lab, tenant = cloud.lab, cloud.tenant
    keystone = lab.connect("admin").identity
    user, role = keystone.find_user("demo"), keystone.find_role("flowtap_monitor")
    grant = tenant.project_id, user, role
    keystone.assign_project_role_to_user(*grant)
    tenant.undo.callback(keystone.unassign_project_role_from_user, *grant)
    return lab.connect("demo").identity.create_application_credential(
        user.id, uuid.uuid4().hex, roles=[{"id": role.id}]
    )


def user_data(source, credential):
    text = (CHECKOUT / "etc/cloud-init/flowtap-monitor.yaml").read_text()
    for blank, value in {
        "-fsSL SOURCE": f"-fsSL {source}",
        "https://controller:5000/v3": users.credentials("demo")["auth_url"],
        "= ID": f"= {credential.id}",
        "= SECRET": f"= {credential.secret}",
    }.items():
        assert blank in text
        text = text.replace(blank, value)
    return base64.b64encode(text.encode()).decode()


def debian(cloud):
    admin = cloud.lab.connect("admin")
    boot = [(DEBIAN / name).read_bytes() for name in ("kernel", "initramfs")]
    with (DEBIAN / "disk.qcow2").open("rb") as disk:
        image_id = image.upload(admin.image, "debian", disk, "qcow2", *boot)
    cloud.tenant.undo.callback(admin.image.delete_image, image_id)
    flavor = admin.compute.create_flavor(name="debian", ram=1536, vcpus=1, disk=3)
    cloud.tenant.undo.callback(admin.compute.delete_flavor, flavor)
    return {"image_id": image_id, "flavor_id": flavor.id}


def test_a_guest_installs_itself_and_inspects_a_redirect(cloud, tmp_path):
    tenant, client = cloud.tenant, cloud.tenant.client
    management = tenant.network(dhcp=True, ipv6=False)
    gateway = route_to_the_api(cloud, management)
    pack = "git ls-files | tar -czf $0/source.tar.gz --transform s,^,flowtap/, -T -"
    subprocess.run(["sh", "-ec", pack, tmp_path], cwd=CHECKOUT, check=True)
    ports = tenant.port(management), tenant.port(cloud.quarters)
    (web,) = tenant.vms(web=(cloud.net, 1, {"secured": True}))
    ids = client.create_monitor(name="ids", mode="inline")
    tenant.undo.callback(client.delete_monitor, ids)

    with contextlib.ExitStack() as stack:
        source = stack.enter_context(serving(gateway, tmp_path)) + "/source.tar.gz"
        data = user_data(source, credential_for(cloud))
        attrs = {"name": "ids-1", "user_data": data, "has_config_drive": True}
        server = Server(cloud, ports, **attrs, **debian(cloud))
        stack.callback(server.close)

        def console():
            return server.compute.get_server_console_output(server.id)["output"]

        def is_up():
            return [each.health for each in client.members(ids)] == ["UP"]

        assert holds(lambda: "finished at" in console(), INSTALL_SECONDS, 5), console()
        assert holds(is_up, 600, 2), console()[-5000:]
        (contract,) = client.create_flowtaps(
            [{"src_port_id": web.port_id, "monitor_id": ids.id, "action": "redirect"}]
        )
        stack.callback(client.delete_flowtap, contract)
        tenant.wait(contract)

        def assert_inspects():
            seq = max((alert.seq for alert in client.alerts()), default=0)
            fetch = ["curl", "-sm20", "--path-as-is", f"{site}/../etc/passwd"]
            assert holds(lambda: "404" in cloud.peer.vm.run(fetch).stdout)
            assert holds(
                lambda: "Path traversal" in str(list(client.alerts(since_seq=seq))),
                pause=1,
            )

        site = stack.enter_context(serving(web, tmp_path))
        assert_inspects()
        server.reboot("HARD")
        assert holds(lambda: not is_up()) and holds(is_up, 900, 2), console()[-5000:]
        tenant.wait(contract)
        assert_inspects()
