"""Nova's tables and failures of paging, against a small server on loopback.

The lab has no Nova, and its Neutron cannot be made to fail on the second page.
"""

import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from keystoneauth1 import access, fixture, session
from keystoneauth1.identity.access import AccessInfoPlugin
from openstack.connection import Connection

from ftc.cloud import inventory
from ftc.errors import CloudError, FtcError
from ftc.scope import Scope

pytestmark = pytest.mark.slow

MEMBER, ADMIN = Scope("shop"), Scope("shop", admin=True)


def server(id_, project="shop", **changes):
    address = {
        "addr": "10.0.0.5",
        "version": 4,
        "OS-EXT-IPS-MAC:mac_addr": "fa:16:3e:00:00:01",
        "OS-EXT-IPS:type": "fixed",
    }
    return {
        "id": id_,
        "name": "café",
        "hostId": "hash",
        "status": "ACTIVE",
        "tenant_id": project,
        "user_id": "u",
        "image": {"id": "img"},
        "flavor": {"id": "f"},
        "OS-EXT-AZ:availability_zone": "az",
        "OS-EXT-SRV-ATTR:hypervisor_hostname": "node1",
        "created": "2024-03-01T08:00:00Z",
        "addresses": {"net": [address]},
        "tags": ["web"],
        **changes,
    }


def port(id_, device="", project="shop"):
    owner = "compute:az" if device else ""
    return {
        "id": id_,
        "project_id": project,
        "device_id": device,
        "device_owner": owner,
        "tags": ["t"],
    }


def page(key, items, marker=None):
    # A host that ftc must not follow: the server sits behind a proxy.
    links = [{"rel": "next", "href": f"http://127.0.0.1:1/x?marker={marker}"}]
    return {key: items, f"{key}_links": links if marker else []}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        query = urllib.parse.parse_qs(url.query)
        path = url.path.rstrip("/") + "".join(f"#{m}" for m in query.get("marker", ()))
        self.server.asked[path] = query, self.headers
        answer = self.server.answers.get(path, 404)
        status = answer if isinstance(answer, int) else 200
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body) + 9 * body.endswith(b"..."))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud():
    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    base = f"http://127.0.0.1:{httpd.server_port}"
    services = {"compute": "/nova/v2.1", "network": "/v2.0", "identity": "/v3"}

    def version(path, **more):
        link = {"rel": "self", "href": base + path}
        id_ = path.rpartition("/")[2]
        return {"version": {"id": id_, "status": "CURRENT", "links": [link], **more}}

    httpd.asked = {}
    httpd.answers = {
        "/nova/v2.1": version("/nova/v2.1", min_version="2.1", version="2.96"),
        "/v2.0": version("/v2.0"),
        "/v3": version("/v3"),
        "/v2.0/ports": page("ports", []),
    }

    def fetch(*tables, scope=MEMBER, role="member", project="shop"):
        token = fixture.V3Token(project_id=project)
        token.add_role(name=role)
        for kind, path in services.items():
            token.add_service(kind).add_standard_endpoints(public=base + path)
        auth = AccessInfoPlugin(access.create(body=token, auth_token="t"), base + "/v3")
        login = session.Session(auth)
        login.session.trust_env = False
        return inventory.fetch(Connection(session=login), tables, scope)

    httpd.fetch = fetch
    thread = threading.Thread(target=httpd.serve_forever, args=(0.01,))
    thread.start()
    yield httpd
    httpd.shutdown()
    thread.join()
    httpd.server_close()


def test_servers_over_several_pages(cloud):
    cloud.answers |= {
        "/nova/v2.1/servers/detail": page("servers", [server("a")], "a"),
        "/nova/v2.1/servers/detail#a": page(
            "servers", [server("b", image="", tags=[])]
        ),
    }
    facts = cloud.fetch(
        "nova:servers", "nova:tags", "nova:servers.addresses", scope=ADMIN, role="admin"
    )
    middle, end = ("café", "hash", "ACTIVE", "shop", "u"), ("f", "az", "node1")
    assert facts["nova:servers"] == [
        ("a", *middle, "img", *end, "2024-03-01T08:00:00Z"),
        ("b", *middle, "None", *end, "2024-03-01T08:00:00Z"),
    ]
    assert facts["nova:tags"] == [("a", "web")]
    assert facts["nova:servers.addresses"][0] == (
        *("a", "net", "10.0.0.5", 4, "fa:16:3e:00:00:01", "fixed"),
    )
    headers = cloud.asked["/nova/v2.1/servers/detail#a"][1]
    assert headers["OpenStack-API-Version"] == "compute 2.26"


def test_an_admins_token_gives_a_members_view(cloud):
    def flavor(id_, public):
        sizes = {"vcpus": 1, "ram": 2, "disk": 3, "OS-FLV-EXT-DATA:ephemeral": 4}
        return {"id": id_, "name": "n", "os-flavor-access:is_public": public, **sizes}

    flavors = [flavor("all", True), flavor("ours", False), flavor("theirs", False)]
    grants = "/nova/v2.1/flavors/{}/os-flavor-access".format
    cloud.answers |= {
        "/nova/v2.1/servers/detail": page("servers", [server("a"), server("b", "ops")]),
        "/nova/v2.1/flavors/detail": page("flavors", flavors),
        grants("ours"): {"flavor_access": [{"tenant_id": "shop"}]},
        grants("theirs"): {"flavor_access": [{"tenant_id": "ops"}]},
        # A tenant chooses its ports' device ids, and may name anyone's server.
        "/v2.0/ports": page("ports", [port("p", "c")]),
        "/nova/v2.1/servers/c": {"server": server("c", "ops")},
    }
    facts = cloud.fetch("nova:servers", "nova:flavors", role="admin", project="service")
    assert [(row[0], row[9]) for row in facts["nova:servers"]] == [("a", "None")]
    assert [row[0] for row in facts["nova:flavors"]] == ["all", "ours"]
    query = cloud.asked["/nova/v2.1/servers/detail"][0]
    assert (query["all_tenants"], query["project_id"]) == (["1"], ["shop"])
    with pytest.raises(FtcError, match="for admins"):
        cloud.fetch("nova:hypervisors", role="admin")


def test_the_operators_tables(cloud):
    service = {"id": 1, "binary": "b", "host": "h", "zone": "z"}
    service |= {"status": "enabled", "state": "up"}
    cloud.answers |= {
        "/nova/v2.1/os-services": {
            "services": [{**service, "updated_at": "t", "disabled_reason": None}]
        },
        "/nova/v2.1/os-hypervisors": {
            "hypervisors": [{**service, "hypervisor_hostname": "n"}]
        },
        "/nova/v2.1/os-availability-zone": {
            "availabilityZoneInfo": [
                {"zoneName": "z", "zoneState": {"available": True}}
            ]
        },
    }
    expected = {
        "nova:services": [(1, "b", "h", "z", "enabled", "up", "t", "None")],
        "nova:hypervisors": [("n", 1, "up", "enabled")],
        "nova:availability_zones": [("z", "True")],
    }
    assert cloud.fetch(*expected, scope=ADMIN, role="admin") == expected


def test_a_cell_that_is_down_is_not_a_shorter_list(cloud):
    cloud.answers |= {
        "/nova/v2.1/servers/detail": page("servers", [server("a")]),
        "/v2.0/ports": page("ports", [port("p", "a"), port("q", "lost")]),
    }
    assert cloud.fetch("nova:tags") == {"nova:tags": [("a", "web")]}
    cloud.answers["/nova/v2.1/servers/lost"] = 500
    with pytest.raises(CloudError, match="is a cell down"):
        cloud.fetch("nova:tags")


def test_an_empty_page_is_not_the_last_and_nothing_else_is_fetched(cloud):
    cloud.answers |= {
        "/v2.0/ports": page("ports", [], "a"),
        "/v2.0/ports#a": page("ports", [port("b"), port("c", project="ops")]),
    }
    assert cloud.fetch("flowtap:port_tags") == {"flowtap:port_tags": [("b", "t")]}
    assert cloud.asked.keys() - {"/v2.0"} == {"/v2.0/ports", "/v2.0/ports#a"}


@pytest.mark.parametrize(
    ("second_page", "words"),
    [
        (500, "500"),
        (404, "404"),
        (403, "403"),
        (b"<html>", "not a JSON object"),
        (b'{"ports": [...', "flowtap:port_tags"),
        ({}, "no list of ports"),
        (page("ports", [port("a")], "a"), "circle"),
        (page("ports", [{"id": "b", "project_id": "shop"}]), "lacks the field 'tags'"),
    ],
)
def test_a_partial_list_is_an_error(cloud, second_page, words):
    cloud.answers |= {
        "/v2.0/ports": page("ports", [port("a")], "a"),
        "/v2.0/ports#a": second_page,
    }
    with pytest.raises(CloudError, match=words):
        cloud.fetch("flowtap:port_tags")


def test_keystones_truncated_list_is_an_error(cloud):
    cloud.answers["/v3/projects"] = {"projects": [], "truncated": True}
    with pytest.raises(CloudError, match="list_limit"):
        cloud.fetch("keystonev3:projects", scope=Scope(None, True), role="admin")
