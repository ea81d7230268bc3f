"""Two projects that have every kind of resource, one ten times as many of each."""

import contextlib
import dataclasses
import ipaddress

from flowtap.lab.options import Options
from tests.bench import clones
from tests.harness.sinks import Webhook
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

_UNLIMITED = ("flowtap", "flowtap_monitor", "flowtap_policy", "flowtap_sink")
_UNLIMITED += ("port", "security_group_rule")
OPTIONS = Options(
    nodes=1,
    features=frozenset({"horizon"}),
    config={
        "quotas": {f"quota_{name}": -1 for name in _UNLIMITED},
        "flowtap": {"alerts_per_project": 5000, "sink_networks": "127.0.0.0/8"},
    },
)
#: Of contracts, alerts, links and security group rules; and of all else but ports.
USUAL_MANY, USUAL_FEW = 400, 10
_TAPS_AT_A_PORT = 10
_IN_A_PAGE_OF_HORIZON = 20


@dataclasses.dataclass(eq=False)
class Project:
    """The ids are of one resource of each kind."""

    tenant: Tenant
    user: str
    scale: int
    ids: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def many(self):
        return USUAL_MANY * self.scale

    @property
    def few(self):
        return USUAL_FEW * self.scale

    @property
    def policy(self):
        """The file whose contracts are all but those of the VM ``web``."""
        return self.tenant.lab.files.root / f"{self.user}.dl"

    def vm(self, name):
        return self.tenant.lab.vm(f"{name}-{self.user}")


def both(lab):
    """The usual one and the large one. A lab that has them already is not changed."""
    made = [
        Project(Tenant(lab, user), user, scale)
        for user, scale in (("alt-demo", 1), ("demo", 10))
    ]
    operator = Tenant(lab, "admin")
    # It would evaluate the policies beside what is timed.
    lab.service("ftc").stop()
    if not any(operator.client.edges()):
        public = operator.network("flat", ipv6=False, is_router_external=True)
        for project in made:
            _fill(project, public)
        operator.client.create_edge(name="public", network_id=public.id)
    for project in made:
        project.ids |= _ids(project) | {
            "public": operator.client.find_edge().network_id
        }
    return made


def _ids(project):
    api, client = project.tenant.api, project.tenant.client
    web = project.vm("web").port_id
    groups = {each.name: each.id for each in api.security_groups(fields=["id", "name"])}
    return {
        "web": web,
        "sensor": project.vm("sensor").port_id,
        "network": api.find_network("many").id,
        "group": groups["many"],
        "address": next(client.edge_addresses()).address,
        "spare": groups["spare"],
        "contract": next(client.flowtaps(src_port_id=web)).id,
        **{name: client.find_monitor(name).id for name in ("guard", "pool")},
    }


def _fill(project, public):
    tenant = project.tenant
    api, lab = tenant.api, tenant.lab
    network = api.create_network(name="many")
    cidr = ipaddress.ip_network("10.200.0.0/16")
    # Neutron must not give out the addresses that the copies take.
    pools = [{"start": str(cidr[-200]), "end": str(cidr[-2])}]
    subnet = {"ip_version": 4, "is_dhcp_enabled": False, "allocation_pools": pools}
    api.create_subnet(network_id=network.id, cidr=str(cidr), **subnet)
    ports = {name: tenant.port(network, name=name).id for name in ("web", "sensor")}
    lab.create_vms([(f"{name}-{project.user}", id, 1) for name, id in ports.items()])

    watched = (project.many - project.few) // _TAPS_AT_A_PORT
    tags = ["watched"] * watched + ["member"] * project.few
    model = tenant.port(network).id
    clones.tagged(lab, model, {str(cidr[n]): tag for n, tag in enumerate(tags, 2)})
    _public_addresses(project, public)
    _peers(project)
    _monitors(project, ports)
    _contracts(project)
    _policies_and_sinks(project)


def _public_addresses(project, public):
    admin = project.tenant.admin
    (subnet,) = admin.subnets(network_id=public.id)
    first = ipaddress.ip_network(subnet.cidr)[2 * project.few]
    model = admin.create_port(
        network_id=public.id,
        project_id=project.tenant.project_id,
        fixed_ips=[{"ip_address": str(first - project.few)}],
        is_port_security_enabled=False,
    )
    tags = {str(first - n): "public" for n in range(1, project.few)}
    clones.tagged(project.tenant.lab, model.id, tags)


def _peers(project):
    api = project.tenant.api
    api.create_security_group(name="spare")
    group = api.create_security_group(name="many")
    model = api.create_security_group_rule(security_group_id=group.id, **rule(1))
    numbers = range(2, project.many - len(group.security_group_rules) + 1)
    changes = [{"port_range_min": n, "port_range_max": n} for n in numbers]
    clones.of_resource(project.tenant.lab, "securitygrouprules", model.id, changes)
    for n in range(project.few):
        api.create_address_group(name=f"group-{n}", addresses=[f"192.0.2.{n}/32"])
    for n in range(min(project.few, _IN_A_PAGE_OF_HORIZON) - 1):
        api.create_network(name=f"network-{n}")


def rule(port):
    return {
        "direction": "ingress",
        "protocol": "tcp",
        "port_range_min": port,
        "port_range_max": port,
        "remote_ip_prefix": "192.0.2.0/24",
    }


def _monitors(project, ports):
    """Also the contracts of ``web``, and the alerts and links of their member."""
    client = project.tenant.client
    guard, pool, *_ = [
        client.create_monitor(name=str(name), mode="passive")
        for name in ("guard", "pool", *range(project.few - 2))
    ]
    for port in list(project.tenant.api.ports(tags="member")):
        client.create_member(pool, port_id=port.id)
    member = client.create_member(guard, port_id=ports["sensor"])
    common = {"src_port_id": ports["web"], "monitor_id": guard.id}
    client.create_flowtaps(
        common | {"flow": f"tcp; tp_dst = {80 + n}"} for n in range(project.few)
    )
    (assigned,) = holds(lambda: client.assignments(guard, member)["assignments"])
    seen = [
        {"port_id": ports["web"], "vlan_id": assigned["vlan_id"], "protocol": "tcp"}
        | {"src_ip": f"10.201.{n // 250}.{n % 250 + 1}", "dst_port": 80}
        | {"dst_ip": project.vm("web").ips[0]}
        for n in range(project.many)
    ]
    client.report_links(guard, member, seen)
    said = {"monitor_id": guard.id, "member_id": member.id, "verdict": "blocked"}
    client.create_alerts(
        each | said | {"rule": "request", "request": f"GET /{n}"}
        for n, each in enumerate(seen)
    )


def _contracts(project):
    pool = project.tenant.client.find_monitor("pool").id
    project.policy.write_text(
        "".join(
            f'execute[flowtap:tap(port, "{pool}", "tcp; tp_dst = {80 + n}", "forward")]'
            ' :- flowtap:port_tags(port, "watched")\n'
            for n in range(_TAPS_AT_A_PORT)
        )
    )
    project.tenant.lab.shell(project.user).check(["ftc", "apply", project.policy])


def _policies_and_sinks(project):
    client = project.tenant.client
    receiver = Webhook(project.tenant.lab.control, "127.0.0.1")
    with contextlib.closing(receiver):
        for n in range(project.few):
            client.create_policy(name=f"policy{n}", text=f"number({n})")
            client.create_sink(name=f"sink-{n}", url=receiver.url)
        assert holds(lambda: not list(client.sinks(status="BUILD")), pause=0.5)
