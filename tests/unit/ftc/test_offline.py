"""The commands that work from a facts file, and that file's format."""

import json
import subprocess
import sys

import pytest

from ftc.compile import tap
from ftc.compile.contract import Contract, Stored
from ftc.facts import snapshot
from ftc.scope import Scope
from tests.unit.ftc.samples import POLICIES, SHOP

WAF = POLICIES / "public-waf.dl"
GUARDED = {"p.dl": WAF.read_text() + 'error("no port is tagged waf") :- not waf(_)'}
NO_FIREWALL = {"flowtap:port_tags": [["a", "public"]]}
HTTP = tap.read_flow("tcp, tp_dst=80")

# As the first release wrote it. It must stay readable.
FORMAT_1 = """{
  "flowtap:port_tags": [["a", "public"], ["m", "waf"]],
  "ftc:contracts": [
    ["c1", "owner", "public-waf"], ["c1", "src_port_id", "a"],
    ["c1", "dst_port_id", "m"], ["c1", "action", "redirect"], ["c1", "order", 100],
    ["c1", "delivery", "vlan"], ["c1", "flow", "nw_proto = UDP"],
    ["c1", "direction", "ingress"], ["c1", "replies", "True"],
    ["c1", "exclude", "nw_ttl = 1"], ["c1", "status", "ACTIVE"], ["c1", "later", 1]
  ],
  "ftc:snapshot": [["admin", "False"], ["format", 1], ["project_id", "shop"]]
}"""


def applied(*sources, status="ACTIVE"):
    options = {"delivery": "vlan", "direction": "ingress"}
    contracts = [
        Stored(
            f"c-{s}",
            Contract("public-waf", s, "waf", HTTP, "redirect", **options),
            status,
        )
        for s in sources
    ]
    return json.loads(snapshot.dumps(snapshot.Snapshot(SHOP, Scope("shop"), contracts)))


def test_plan_is_a_readable_diff(ftc):
    result = ftc("plan", WAF, facts=applied("web1", "db"))
    assert result.status == 2
    assert result.out.splitlines() == [
        "+ redirect web2-name (web2) -> waf-name (waf)",
        f'    flow: "{HTTP}"',
        '    direction: "ingress"',
        "- redirect db-name (db) -> waf-name (waf)  [c-db]",
        f'    flow: "{HTTP}"',
        '    direction: "ingress"',
        "Plan for public-waf: 1 to create, 0 to update, 1 to delete, 1 unchanged.",
    ]


def test_exit_statuses(ftc):
    assert ftc("plan", WAF, facts=applied("web1", "web2")).status == 0
    assert ftc("plan", WAF, facts=applied("web1", "web2", status="ERROR")).status == 3
    assert (
        ftc("plan", WAF, "--name", "other", facts=applied("web1", "web2")).status == 2
    )
    assert ftc("plan", WAF, "--no-such-flag").status == 1
    assert ftc("plan", "absent.dl").status == 1


def test_the_first_format_stays_readable(ftc):
    argv = ("plan", WAF, "--facts", "old.json", "--format", "json")
    (update,) = ftc(*argv, files={"old.json": FORMAT_1}).json["update"]
    changed = {
        k for k, value in update["after"].items() if value != update["before"][k]
    }
    assert (update["id"], changed) == ("c1", {"flow", "exclude"})


def test_a_snapshot_reads_back_the_same(tmp_path):
    contract = Contract("p", "a", "b", exclude=("x", "y"), snaplen=64, name="True")
    taken = snapshot.Snapshot(
        {"t": [("é\n", 1, snapshot.as_value(1.0))], "empty": []},
        Scope(None, admin=True),
        [Stored("1", contract, "DOWN", "why")],
    )
    (tmp_path / "s").write_text(snapshot.dumps(taken))
    assert snapshot.read(tmp_path / "s") == taken


def test_a_missing_table_is_no_deletion(ftc):
    facts = applied("web1")
    del facts["flowtap:port_tags"]
    result = ftc("plan", WAF, facts=facts)
    assert (result.status, result.out) == (1, "")
    assert "lack flowtap:port_tags" in result.err
    assert "lacks flowtap:port_tags" in ftc("eval", WAF, "--query", "waf", facts={}).err


def test_an_empty_file_is_no_deletion(ftc):
    files = {"public-waf.dl": ""}
    result = ftc("plan", *files, files=files, facts=applied("web1"))
    assert (result.status, result.out) == (1, "")
    assert "ftc destroy" in result.err


def test_a_missing_policy_is_no_deletion(ftc):
    files = {"p.dl": 'execute[flowtap:tap(p, "waf", "", "forward")] :- lib:web(p)'}
    result = ftc("plan", "p.dl", files=files, facts=SHOP)
    assert (result.status, result.out) == (1, "")
    assert ftc("plan", "p.dl", facts={**SHOP, "lib:web": [["db"]]}).status == 2


def test_a_members_snapshot_hides_no_admin_column_silently(ftc):
    files = {"p.dl": "out(h) :- nova:servers(host_name=h)"}
    facts = {**applied(), "nova:servers": []}
    assert "for admins" in ftc("plan", "p.dl", files=files, facts=facts).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"t": [[1],]}', "f.json:1:12: invalid JSON"),
        ("[]", "not a JSON object"),
        ('{"t": [[1]], "t": []}', "given twice"),
        ('{"t": null}', "not a list of rows"),
        ('{"t": ["ab"]}', "row 1 of 't': it is not a list"),
        ('{"t": [[1], [1, 2]]}', "row 2 of 't'"),
        ('{"t": [[[1]]]}', "not a string or a number"),
        ('{"t": [[NaN]]}', "not a finite"),
        ('{"t": [[]]}', "the facts give 't' 0 columns"),
        ('{"nova:tags": [["a"]]}', "(server_id, tag)"),
        ('{"ftc:snapshot": [["format", 2]]}', "newer ftc"),
    ],
)
def test_bad_facts(ftc, text, words):
    files = {"p.dl": "out(x) :- t(x)", "f.json": text}
    result = ftc("eval", "p.dl", "--query", "out", "--facts", "f.json", files=files)
    assert result.status == 1
    assert words in result.err


def test_booleans_and_null_become_congresss_strings(ftc):
    argv = ("eval", "p.dl", "--query", "t", "--format", "json")
    result = ftc(*argv, files={"p.dl": "t(1, 2)"}, facts={"t": [[True, None]]})
    assert result.json == [[1, 2], ["True", "None"]]


def test_violations_and_other_services_actions(ftc):
    files = {
        "p.dl": 's("vm") warning(x) :- s(x) execute[nova:servers.pause(x)] :- s(x)'
    }
    result = ftc("plan", "p.dl", files=files, facts=applied())
    assert result.status == 0
    assert 'warning("vm")' in result.err
    assert 'only FlowTap\'s actions: execute[nova:servers.pause("vm")]' in result.err

    result = ftc("plan", "p.dl", files=GUARDED, facts=NO_FIREWALL)
    assert (result.status, result.out) == (1, "")
    assert 'error("no port is tagged waf")' in result.err


def test_each_policy_owns_its_contracts(ftc):
    argv = ("plan", WAF, POLICIES / "database-guard.dl", "--format", "json")
    owners = {
        c["src_port_id"]: c["owner"] for c in ftc(*argv, facts=SHOP).json["create"]
    }
    assert owners == {
        "web1": "public-waf",
        "web2": "public-waf",
        "db": "database-guard",
    }


EXPLAINED = """\
hop("web1", "db") hop("db", "web1") hop("db", "mq")
near("web1")
near(b) :- near(a), hop(a, b)
broker(p) :- flowtap:port_tags(p, "broker")
execute[flowtap:tap(p, "ids", "", "forward")] :-
    near(p), not broker(p), neutronv2:ports(id=p, status="ACTIVE")
"""


def explain(ftc, port):
    files = {"p.dl": EXPLAINED}
    return ftc("explain", "p.dl", "--port", port, files=files, facts=SHOP).out


def test_explain_proves_a_contract_without_going_round_a_cycle(ftc):
    assert explain(ftc, "db-name").splitlines()[2:8] == [
        'execute[flowtap:tap("db", "ids", "", "forward")]  [rule at p.dl:5:9]',
        '  near("db")  [rule at p.dl:3:1]',
        '    near("web1")  [fact at p.dl:2:1]',
        '    hop("web1", "db")  [fact at p.dl:1:1]',
        '  not broker("db")',
        '  neutronv2:ports(id="db", status="ACTIVE")  [inventory]',
    ]


def test_explain_names_what_keeps_a_port_out(ftc):
    assert explain(ftc, "mq").splitlines()[2:] == [
        '    fails: not broker("mq")',
        '      broker("mq")  [rule at p.dl:4:1]',
        '        flowtap:port_tags("mq", "broker")  [inventory]',
    ]
    assert 'fails: hop(a, "web2")' in explain(ftc, "web2")


def test_explain_a_contract(ftc):
    facts = applied("web1", "db")
    wanted = ftc("explain", WAF, "--contract", "c-web1", facts=facts).out
    assert 'flowtap:port_tags("web1", "public")  [inventory]' in wanted
    assert "Contract c-web1 is ACTIVE" in wanted
    stale = ftc("explain", WAF, "--contract", "c-db", facts=facts).out
    assert "no longer asks" in stale
    assert 'fails: flowtap:port_tags("db", "public")' in stale


def test_explain_works_while_errors_stop_the_apply(ftc):
    result = ftc("explain", "p.dl", "--port", "a", files=GUARDED, facts=NO_FIREWALL)
    assert result.status == 0
    assert "fails: waf(firewall)" in result.out
    assert "no port is tagged waf" in result.out


def test_checking_does_not_import_the_sdk():
    script = (
        "import sys, ftc.cli, ftc.sandbox; assert not ftc.cli.main(sys.argv[1:]); "
        "assert not {'openstack', 'keystoneauth1', 'requests'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "check", WAF], check=True)
