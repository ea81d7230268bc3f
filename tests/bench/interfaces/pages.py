"""The panel's pages beside Horizon's own, as far as the server makes them."""

import functools

import requests

from flowtap.lab import horizon as served
from tests.bench.figures import LINEAR, SAME
from tests.bench.interfaces.table import Call, Row

# The usual project fills half of a table's page.
_PAGED = 2 * SAME


@functools.cache
def _session(url, user, password):
    session = requests.Session()
    session.trust_env = False
    session.get(f"{url}auth/login/").raise_for_status()
    form = {"username": user, "password": password, "region": "default"}
    form["csrfmiddlewaretoken"] = session.cookies["csrftoken"]
    session.post(f"{url}auth/login/", form, allow_redirects=False).raise_for_status()
    return session


def _page(url, password, name, path, sign):
    def run(project):
        address = f"{url}project/{path.format(**project.ids)}"
        session = _session(url, project.user, password)
        reply = session.get(address, allow_redirects=False)
        assert reply.status_code == 200, (address, reply)
        assert sign.format(**project.ids) in reply.text, address

    return Call(name, run)


def horizon(lab, everything):
    page = functools.partial(_page, lab.horizon_url(), served.password(lab.files))
    networks = page("the networks", "networks/", "network-1")
    port = page("a port", "networks/ports/{web}/detail", "{web}")
    ports = page(
        "a network's ports",
        "networks/{network}/detail?tab=network_tabs__ports_tab",
        "{web}",
    )
    graph_growth = LINEAR if everything else None
    return [
        Row(
            page(name, f"flowtap/{path}", sign),
            peer,
            growth,
            peer_is_slow=peer is ports and not everything,
        )
        for name, path, sign, peer, growth in (
            ("the contracts", "", "tp_dst", networks, _PAGED),
            ("the monitors", "monitors/", "monitors__row", networks, _PAGED),
            ("the policies", "policies/", "policy1", networks, _PAGED),
            ("the alerts", "alerts/", "GET /", networks, _PAGED),
            ("the sinks", "sinks/", "sink-1", networks, _PAGED),
            ("the public addresses", "edge/", "__row__", networks, _PAGED),
            ("a monitor's members", "monitors/{pool}/", "__row__", networks, LINEAR),
            ("a contract", "contracts/{contract}/", ">guard<", port, SAME),
            ("the form of a contract", "contracts/create/", "{web}", ports, LINEAR),
            ("the service graph", "graph/", "<svg", ports, graph_growth),
        )
    ]
