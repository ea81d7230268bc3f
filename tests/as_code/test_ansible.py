"""Real Ansible runs the modules against a lab."""

import json
import subprocess
import sys
import venv

import pytest

from flowtap.lab.layout import SCRIPTS

pytest.importorskip("ansible", reason="tox -e as-code installs it")
pytestmark = pytest.mark.slow

FEATURES = ()
HTTP = {"name": "http", "src_port": "web", "dst_port": "sensor"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Ansible's variables, with the collection installed."""
    env = {"ANSIBLE_HOME": str(tmp_path_factory.mktemp("ansible"))}
    path = subprocess.check_output([sys.executable, "-m", "flowtap.as_code"], text=True)
    install = [SCRIPTS / "ansible-galaxy", "collection", "install", "--offline"]
    subprocess.run(
        [*install, path.strip()],
        env=env | {"LC_ALL": "C.UTF-8"},
        input=b"",
        capture_output=True,
        check=True,
    )
    return env


@pytest.fixture
def play(cloud, home, tmp_path):
    """Runs tasks, each a module's name and options, and returns their results."""

    def run(*tasks, check=False, user="demo", fails=False, **keywords):
        steps = [
            {f"flowtap.cloud.{module}": options, "register": f"r{number}"}
            | {"check_mode": check, "ignore_errors": True}
            for number, (module, options) in enumerate(tasks)
        ]
        names = ", ".join(step["register"] for step in steps)
        report = {
            "content": f"{{{{ [{names}] | to_json }}}}",
            "dest": f"{tmp_path}/out",
        }
        book = {"hosts": "localhost", "gather_facts": False, **keywords}
        book["tasks"] = [*steps, {"copy": report, "diff": False}]
        (tmp_path / "play.yaml").write_text(json.dumps([book]))
        argv = [SCRIPTS / "ansible-playbook", "--diff", tmp_path / "play.yaml"]
        done = cloud.lab.run(argv, user, env=home, input="")
        assert not done.returncode, done.stdout + done.stderr
        results = json.loads((tmp_path / "out").read_text())
        assert all(result["failed"] == fails for result in results), done.stdout
        return results

    return run


@pytest.fixture
def converge(play, stored):
    """Each task would change something, then does so, and then has nothing to do."""

    def run(*tasks, **keywords):
        before = stored()
        assert all(each["changed"] for each in play(*tasks, check=True, **keywords))
        assert stored() == before
        results = play(*tasks, **keywords)
        assert all(each["changed"] for each in results)
        after = stored()
        assert after != before
        assert not any(each["changed"] for each in play(*tasks, **keywords))
        assert stored() == after
        return results

    return run


def test_the_how_to(how_to, stored, has_the_samples, tmp_path):
    env = {"ANSIBLE_HOME": str(tmp_path)}
    for command, said in how_to("With Ansible", env):
        if "--check" in command:
            assert "changed=4" in said and not stored()
        if command.startswith("ansible-doc"):
            assert "max_kbps" in said
    has_the_samples()
    before = stored()
    for command, said in how_to("With Ansible", env):
        assert "changed=0" in said or not command.startswith("ansible-playbook")
    assert stored() == before


def test_a_contract_is_what_was_last_declared(cloud, play, converge):
    first = HTTP | {"flow": "tp_dst={443,80};tcp", "snaplen": 128, "tags": ["b", "a"]}
    first |= {"exclude": ["nw_src=10.0.0.9", "nw_src=10.0.0.8"], "delivery": "vlan"}
    (made,) = converge(("contract", first | {"wait": True}))
    id = made["contract"]["id"]
    assert made["contract"]["status"] == "ACTIVE"
    respelt = {"name": id, "src_port": cloud.web, "flow": "tcp; tp_dst = {80, 443}"}
    respelt |= {"exclude": first["exclude"][::-1], "tags": ["a", "b"]}
    assert not play(("contract", first | respelt), check=True)[0]["changed"]

    (changed,) = converge(("contract", HTTP | {"action": "redirect"}))
    assert [changed["diff"][at]["snaplen"] for at in ("before", "after")] == [128, None]
    now = cloud.client.get_flowtap(id)
    assert (now.action, now.flow, now.exclude, now.tags) == ("redirect", "", [], [])
    # The delivery is no change, yet the new action would reset it.
    play(("contract", HTTP | {"delivery": "vlan"}))
    now = cloud.client.get_flowtap(id)
    assert (now.action, now.delivery) == ("forward", "vlan")


def test_rules_are_compared_as_written_and_by_meaning(cloud, play, converge):
    cloud.client.create_address_book(owner="shop", sets={"db": ["10.7.0.99"]})
    allowed = [{"direction": "out", "peer": "db"}, {"direction": "in"}]
    rules = {"version": 1, "service": "web", "connections": allowed}
    task = {"name": "in", "src_port": "web", "action": "isolate", "owner": "shop"}
    converge(("contract", task | {"rules": rules}))
    assert cloud.client.find_flowtap("in").rules["services"] == {"db": ["10.7.0.99"]}
    same = rules | {"mode": "enforce", "connections": allowed[::-1]}
    results = play(
        ("contract", task | {"rules": same}),
        ("contract", task | {"rules": rules | {"mode": "audit"}}),
    )
    assert [each["changed"] for each in results] == [False, True]
    assert cloud.client.find_flowtap("in").rules["mode"] == "audit"


def test_each_kind_is_made_changed_and_removed(cloud, play, converge, stored):
    client = cloud.client
    tasks = {
        "monitor": {"name": "waf", "mode": "inline"},
        "member": {"monitor": "waf", "port": "sensor", "return_port": "spare"},
        "contract": {"name": "http", "src_port": "web", "monitor": "waf"},
        "policy": {"name": "shop", "text": "p(1)"},
    }
    play(*tasks.items())
    ids = stored().keys()
    changes = {
        "monitor": {"selection": "addresses"},
        "member": {"weight": 3, "name": "first"},
        "contract": {"failure_mode": "open"},
        "policy": {"text": "p(2)", "mode": "audit"},
    }
    converge(*((kind, tasks[kind] | changes[kind]) for kind in tasks))
    assert stored().keys() == ids
    monitor, policy = client.find_monitor("waf"), client.find_policy("shop")
    member, contract = client.find_member(monitor, "first"), client.find_flowtap("http")
    assert (monitor.selection, monitor.delivery) == ("addresses", "vlan")
    assert (member.weight, member.return_port_id) == (3, cloud.spare)
    assert (contract.action, contract.failure_mode) == ("redirect", "open")
    assert (policy.text, policy.mode) == ("p(2)", "audit")

    converge(
        ("policy", {"name": "shop"}),
        ("contract", {"name": contract.id}),
        ("member", {"monitor": "waf", "port": "sensor"}),
        ("monitor", {"name": "waf"}),
        module_defaults={"group/flowtap.cloud.all": {"state": "absent"}},
    )
    assert not stored()


def test_siblings_change_their_order_only_together(cloud, play):
    tasks = [HTTP | {"name": flow, "flow": flow} for flow in ("tcp", "udp")]
    play(*(("contract", task) for task in tasks))
    play(("contract", tasks[0] | {"order": 5}), fails=True)
    play(*(("contract", task | {"order": 5, "together": True}) for task in tasks))
    assert [each.order for each in cloud.client.flowtaps()] == [5, 5]


def test_namesakes_of_others_are_left_alone(cloud, play, stored):
    cloud.client.create_monitor(name="ids")
    ends = {"src_port_id": cloud.web, "dst_port_id": cloud.sensor}
    cloud.client.create_flowtap(name="http", owner="a policy", **ends)
    cloud.client.create_flowtap(name="HTTP", **ends)
    before = stored()
    play(("contract", {"name": "http", "state": "absent"}))
    play(("monitor", {"name": "ids", "state": "absent"}), user="admin")
    play(("member", {"monitor": "ids", "port": "nowhere", "state": "absent"}))
    assert stored() == before


def test_an_admin_shares_a_monitor_and_inspects_a_project(cloud, play):
    tasks = [
        ("monitor", {"name": "ours", "shared": True}),
        ("contract", {"name": "all", "src_port": "web", "monitor": "ours"}),
    ]
    tasks[1][1]["provider"] = True
    try:
        monitor, contract = play(*tasks, user="admin")
        assert monitor["monitor"]["shared"] and contract["contract"]["provider"]
        assert not any(each["changed"] for each in play(*tasks, user="admin"))
    finally:
        gone = ((kind, task | {"state": "absent"}) for kind, task in tasks[::-1])
        play(*gone, user="admin")


def test_a_refusal_says_why_and_changes_nothing(cloud, play, stored):
    play(("contract", HTTP))
    for _ in range(2):
        cloud.client.create_monitor(name="twin")
    before = stored()
    refusals = {
        "src_port of flowtap http": ("contract", HTTP | {"src_port": "db"}),
        "action of flowtap http": ("contract", HTTP | {"action": "isolate"}),
        "dst_port: No port": ("contract", HTTP | {"dst_port": "nowhere"}),
        "Invalid flow": ("contract", HTTP | {"flow": "tp_dts = 80"}),
        "Invalid rules": ("contract", HTTP | {"rules": {"version": 1}}),
        "from 1 to 999": ("contract", HTTP | {"order": 0, "tags": ["a"]}),
        "missing: src_port": ("contract", {"name": "http"}),
        "name is empty": ("contract", {"name": "", "state": "absent"}),
        "No monitor has the ID": ("monitor", {"name": cloud.web}),
        "2 monitors are named": ("monitor", {"name": "twin", "state": "absent"}),
        "line 1": ("policy", {"name": "bad", "text": "p("}),
        "nowhere was not found": ("monitor", {"name": "ids", "cloud": "nowhere"}),
    }
    results = play(*refusals.values(), fails=True)
    for words, result in zip(refusals, results, strict=True):
        assert words in result["msg"] and not result["changed"]
    assert stored() == before


def test_a_wait_that_fails_still_reports_the_change(cloud, play):
    task = HTTP | {"src_port": "db", "wait": True, "timeout": 1}
    (result,) = play(("contract", task), fails=True)
    assert result["changed"] and "is DOWN" in result["msg"]
    assert result["contract"]["id"] == cloud.client.find_flowtap("http").id


def test_an_interpreter_without_flowtap_is_named(play, tmp_path):
    venv.create(tmp_path / "bare")
    python = str(tmp_path / "bare/bin/python")
    (result,) = play(
        ("monitor", {"name": "ids"}),
        fails=True,
        vars={"ansible_python_interpreter": python},
        environment={"PYTHONPATH": ""},
    )
    assert "networking-flowtap" in result["msg"] and python in result["msg"]
