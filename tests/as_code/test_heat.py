"""Real Heat makes, updates, checks and deletes the resources on a lab."""

import uuid

import pytest
from openstack import exceptions

from flowtap.lab.heat import PLUGIN
from tests.harness.waiting import holds
from tests.manual.conftest import ROOT

pytest.importorskip("heat", reason="tox -e as-code installs it")
pytestmark = pytest.mark.slow

FEATURES = ("heat",)
HTTP = {"name": "http", "src_port": "web", "dst_port": "sensor"}
POOL = {"get_resource": "pool"}


def resource(kind, properties, **more):
    kind = kind if "::" in kind else f"OS::FlowTap::{kind}"
    return {"type": kind, "properties": properties, **more}


def everything(monitor=(), member=(), contract=(), policy=()):
    return {
        "pool": resource("Monitor", {"name": "pool", **dict(monitor)}),
        "member": resource(
            "Member", {"monitor": POOL, "port": "sensor", **dict(member)}
        ),
        "http": resource(
            "Contract",
            {"name": "http", "src_port": "web", "monitor": POOL, **dict(contract)},
            depends_on="member",
        ),
        "shop": resource("Policy", {"name": "shop", "text": "p(1)", **dict(policy)}),
    }


class Stack:
    def __init__(self, api):
        self.api, self.name, self.path = api, f"s{uuid.uuid4().hex[:8]}", None

    def call(self, method, path, **body):
        response = self.api.request(path, method, json=body or None)
        exceptions.raise_from_response(response)
        return response.json() if response.text.startswith("{") else None

    def body(self, resources, outputs=None):
        version = {"heat_template_version": "2021-04-16"}
        return {
            "template": version | {"resources": resources, "outputs": outputs or {}}
        }

    def show(self):
        return self.call("GET", self.path)["stack"]

    def events(self):
        events = self.call("GET", f"{self.path}/events")["events"]
        return [each for each in events if each["resource_name"] == self.name]

    def act(self, ends, method, path="", **body):
        """Waits for the stack's event, since a status could be the last action's."""
        seen = {each["id"] for each in self.events()} if self.path else set()
        if self.path:
            self.call(method, self.path + path, **body)
        else:
            made = self.call("POST", "/stacks", stack_name=self.name, **body)
            self.path = f"/stacks/{self.name}/{made['stack']['id']}"

        def last():
            new = [each for each in self.events() if each["id"] not in seen]
            over = [e for e in new if not e["resource_status"].endswith("PROGRESS")]
            if ends.startswith("ROLLBACK"):
                return [e for e in over if e["resource_status"] != "UPDATE_FAILED"]
            return over

        (event,) = holds(last, pause=0.5)
        assert event["resource_status"].endswith(ends), event["resource_status_reason"]
        return event["resource_status_reason"]

    def apply(self, resources, ends="COMPLETE", outputs=None, **more):
        return self.act(ends, "PUT", **self.body(resources, outputs), **more)

    def check(self, ends="COMPLETE"):
        return self.act(ends, "POST", "/actions", check=None)

    def delete(self):
        self.act("COMPLETE", "DELETE")
        self.path = None

    def preview(self, resources):
        answer = self.call("PUT", f"{self.path}/preview", **self.body(resources))
        return {
            each["resource_name"]: change
            for change, found in answer["resource_changes"].items()
            for each in found
        }


@pytest.fixture
def stack(cloud):
    made = Stack(cloud.client.connection.orchestration)
    yield made
    if made.path:
        made.delete()


def test_the_how_to(how_to, stored, has_the_samples):
    assert PLUGIN in (ROOT / "docs/how-to/manage-as-code.rst").read_text()
    for command, _ in how_to("With Heat"):
        if "--dry-run" in command or "delete" in command:
            assert not stored()
        else:
            has_the_samples()


def test_each_kind_is_updated_in_place(cloud, stack, stored):
    client = cloud.client
    first = {"flow": "tp_dst={443,80};tcp", "snaplen": 128, "tags": ["b", "a"]}
    outputs = {"status": {"value": {"get_attr": ["http", "status"]}}}
    stack.apply(everything(contract=first), outputs=outputs)
    assert stack.show()["outputs"][0]["output_value"] == "ACTIVE"
    before = stored()
    assert set(stack.preview(everything(contract=first)).values()) == {"unchanged"}
    respelt = everything(contract=first | {"flow": "tcp; tp_dst = {80, 443}"})
    stack.apply(respelt, converge=True)
    stack.check()
    assert stored() == before

    changed = everything(
        {"selection": "addresses"}, {"weight": 3}, {"order": 7}, {"text": "p(2)"}
    )
    assert set(stack.preview(changed).values()) == {"updated"}
    assert stored() == before
    stack.apply(changed)
    assert stored().keys() == before.keys()
    monitor, contract = client.find_monitor("pool"), client.find_flowtap("http")
    assert monitor.selection == "addresses"
    assert [member.weight for member in client.members(monitor)] == [3]
    assert (contract.order, contract.snaplen, contract.tags) == (7, None, [])
    assert client.find_policy("shop").text == "p(2)"
    stack.delete()
    assert not stored()


def test_a_contract_is_replaced_only_where_the_api_demands(cloud, stack):
    isolation = {"src_port": "db", "action": "isolate"}
    isolation["rules"] = {"version": 1, "service": "db"}
    stack.apply({"http": resource("Contract", HTTP)})
    for properties, change in (
        (HTTP | {"action": "redirect"}, "updated"),
        (HTTP | {"src_port": "db"}, "replaced"),
        (isolation, "replaced"),
    ):
        (old,) = cloud.client.flowtaps()
        resources = {"http": resource("Contract", properties)}
        assert stack.preview(resources) == {"http": change}
        stack.apply(resources)
        (new,) = cloud.client.flowtaps()
        assert (new.id == old.id) == (change == "updated")
        assert new.action == properties.get("action", "forward")
        assert new.src_port_id == getattr(cloud, properties["src_port"])


def test_a_new_monitor_takes_over_the_port_and_the_contract(cloud, stack):
    unwaited = {"wait_for": "stored"}
    stack.apply(everything(contract=unwaited))
    id = cloud.client.find_flowtap("http").id
    stack.apply(everything({"mode": "inline"}, contract=unwaited))
    (monitor,) = cloud.client.monitors()
    (member,) = cloud.client.members(monitor)
    contract = cloud.client.get_flowtap(id)
    assert (monitor.mode, member.port_id) == ("inline", cloud.sensor)
    assert (contract.monitor_id, contract.action) == (monitor.id, "redirect")


def test_a_rollback_brings_back_a_replaced_member(cloud, stack):
    def pool(**member):
        resources = everything({"mode": "inline"}, member)
        return {name: resources[name] for name in ("pool", "member")}

    stack.apply(pool())
    bad = {"bad": resource("Policy", {"text": "p("}, depends_on="member")}
    stack.apply(
        pool(return_port="spare") | bad, "ROLLBACK_COMPLETE", disable_rollback=False
    )
    (member,) = cloud.client.members(cloud.client.find_monitor("pool"))
    assert (member.port_id, member.return_port_id) == (cloud.sensor, None)


def test_drift_is_found_and_mended(cloud, stack, stored):
    client = cloud.client
    stack.apply(everything())
    ids = stored().keys()
    contract, policy = client.find_flowtap("http"), client.find_policy("shop")
    for checked in (True, False):
        client.update_flowtap(contract, flow="udp", snaplen=64)
        client.update_policy(policy, mode="audit")
        if checked:
            assert "differs from the template in" in stack.check("FAILED")
        assert stack.preview(everything())["http"] == "updated"
        stack.apply(everything())
        now = client.get_flowtap(contract)
        assert (now.flow, now.snaplen) == ("", None)
        assert client.get_policy(policy).mode == "enforce"
        assert stored().keys() == ids


def test_what_is_gone_is_made_again_or_counts_as_deleted(cloud, stack, stored):
    def remove_all():
        cloud.client.delete_flowtap(cloud.client.find_flowtap("http"))
        cloud.client.delete_policy(cloud.client.find_policy("shop"))
        cloud.client.delete_monitor(cloud.client.find_monitor("pool"))

    stack.apply(everything())
    remove_all()
    assert "could not be found" in stack.check("FAILED")
    stack.apply(everything())
    assert len(stored()) == 4
    remove_all()
    stack.delete()


def test_a_port_of_the_stack_is_watched_before_it_is_bound(cloud, stack):
    def resources(wait_for):
        source = {"src_port": {"get_resource": "port"}, "wait_for": wait_for}
        return {
            "port": resource("OS::Neutron::Port", {"network": cloud.network.id}),
            "http": resource("Contract", HTTP | source),
        }

    stack.apply(resources("settled"))
    contract = cloud.client.find_flowtap("http")
    assert contract.status == "DOWN"
    stack.call("PUT", stack.path, **stack.body(resources("active")))
    assert holds(lambda: stack.show()["stack_status"] == "UPDATE_IN_PROGRESS")
    assert not holds(lambda: "PROGRESS" not in stack.show()["stack_status"], 5, 1)
    vm = cloud.lab.create_vm("late", contract.src_port_id)
    try:
        assert holds(lambda: stack.show()["stack_status"] == "UPDATE_COMPLETE", pause=1)
        assert cloud.client.get_flowtap(contract).status == "ACTIVE"
    finally:
        vm.delete()


def test_a_failure_says_why_and_the_next_update_mends_it(cloud, stack):
    stack.apply(everything())
    id = cloud.client.find_policy("shop").id
    assert "line 1" in stack.apply(everything(policy={"text": "p("}), "FAILED")
    stack.apply(everything(policy={"text": "p(3)"}))
    assert cloud.client.get_policy(id).text == "p(3)"
    # The member has no daemon, so it can enforce no rules.
    ruled = everything(contract={"rules": {"version": 1, "service": "web"}})
    assert "is ERROR" in stack.apply(ruled, "FAILED")
    lost = everything(contract={"src_port": "nowhere"})
    assert "src_port: No port" in stack.apply(lost, "FAILED")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"flow": "tp_dts = 80"}, "Invalid flow"),
        ({"rules": {"version": 1}}, "Invalid rules"),
        ({"order": 1000}, "out of range"),
        ({"direction": "up"}, "not an allowed value"),
    ],
)
def test_a_preview_finds_mistakes(stack, mistake, words):
    body = stack.body({"http": resource("Contract", HTTP | mistake)})
    with pytest.raises(exceptions.BadRequestException, match=words):
        stack.call("POST", "/stacks/preview", stack_name=stack.name, **body)
