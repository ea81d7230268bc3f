"""What policies mean, beyond the cases that Congress decides."""

import itertools

import pytest

from ftc import policy
from ftc.engine.evaluation import Model
from ftc.engine.limits import Limits
from ftc.language.values import Real
from tests.unit.ftc.samples import SHOP, rows


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("div(7, 2, z)", 3),
        ("div(-7, 2, z)", -4),
        ("div(7.0, 2, z)", Real(3.5)),
        ("div(1, 0, z)", None),
        ("mul(1e308, 10, z)", None),
        ('float("nan", z)', None),
        ("pack_date(2024, 3, 7, z)", "2024-3-7"),
        ("pack_time(9, 5, 0, z)", "9:5:0"),
        ("pack_datetime(2024, 3, 7, 9, 5, 0, z)", "2024-3-7 9:5:0"),
        ('extract_date("7 March 2024", z)', "2024-03-07"),
        ('extract_date("never", z)', None),
        ('datetime_plus("9999-12-31", 86400, z)', None),
        ('datetime_plus("2024-01-01", "1:1:1:1:1:1", z)', None),
        ('unpack_date("2024-03-03", _, z, z)', 3),
        ('unpack_date("2024-03-04", _, z, z)', None),
        ('validate_int(1, 10, "5", z)', ""),
        ('validate_int(1, "", 0, z)', "0 is less than 1"),
        ('validate_int("", 10, 11, z)', "11 is greater than 10"),
        ('validate_float(0, 1, "x", z)', '"x" is not a number of that type'),
        ('validate_string("WEB", 0, 0, 1, "web1", z)', ""),
        ('validate_string("eb", 0, 0, 0, "web", z)', '"web" does not match "eb"'),
        ("""validate_string("^a$", 1, 1, 0, "'a'", z)""", ""),
        (r'validate_string("\d+$", 0, 0, 0, "80", z)', ""),
        (r'validate_string("a{,3}\Z", 0, 0, 0, "aa", z)', ""),
        (r'validate_string("a\{,3}[{,}]\\Z", 0, 0, 0, "a{,3},\Z", z)', ""),
        ('validate_float(0, 1, "nan", z)', '"nan" is not a number of that type'),
        ("builtin:str(80, z)", "80"),
        ('builtin:quote("it\'s; so", z)', "'it''s; so'"),
        ("builtin:and(12, 10, z)", 8),
    ],
)
def test_builtin_outputs(call, expected):
    assert rows(f"out(z) :- {call}") == (
        {(expected,)} if expected is not None else set()
    )


@pytest.mark.parametrize(
    ("call", "holds"),
    [
        ('datetime_equal("2024-01-01T10:00:00Z", "2024-01-01 10:00+05:00")', True),
        ('datetime_lt("2024-01-02", "2024-1-10")', True),
        ('datetime_lteq("2024-01-11", "2024-1-10")', False),
        ('datetime_gteq("2024-01-10", "2024-1-10")', True),
        ('ip_in_network("::1", "0.0.0.0/0")', False),
        ('ip_in_network("None", "0.0.0.0/0")', False),
        ('builtin:networks_intersect("10.5.0.0/16", "10.0.0.0/8")', True),
        ('builtin:networks_intersect("::/0", "10.0.0.0/8")', False),
        ('lt(1, "2")', False),
        ("plus(1, 1, 2.0)", False),
    ],
)
def test_a_builtin_or_its_negation_holds(call, holds):
    found = rows(f'out("is") :- {call}  out("not") :- not {call}')
    assert found == {("is" if holds else "not",)}


def test_numbered_columns():
    text = 'out(p) :- neutronv2:ports(0=p, 8="network:dhcp")'
    assert rows(text, facts=SHOP) == {("dhcp",)}


def test_integer_and_float_facts_are_both_kept_with_a_warning():
    text = "out(1) out(1.0)"
    assert rows(text) == {(1,), (Real(1),)}
    assert "Congress keeps only" in policy.from_text(text).warnings[0].message


def test_mutual_and_nonlinear_recursion():
    text = """
        edge(1, 2) edge(2, 3) edge(3, 4) edge(4, 5) even(1)
        odd(y) :- even(x), edge(x, y)
        even(y) :- odd(x), edge(x, y)
        path(x, y) :- edge(x, y)
        path(x, z) :- path(x, y), path(y, z)
        out(y) :- path(2, y), not odd(y)
    """
    assert rows(text) == {(3,), (5,)}


def test_long_chains_need_no_deep_stack():
    text = "t0(1)\n" + "".join(f"t{n + 1}(x) :- t{n}(x)\n" for n in range(1500))
    assert rows(text, "t1500") == {(1,)}


def test_no_order_of_a_body_makes_a_needless_product():
    facts = {
        "at": [(n, n // 10, "one project") for n in range(300)],
        "tag": [(n, "web" if n % 10 else "ids") for n in range(300)],
    }
    body = ['tag(p, "web")', "at(p, h, t)", 'tag(m, "ids")', "at(m, h, t)"]
    for order in itertools.permutations(body):
        found = rows(f"out(p, m) :- {', '.join(order)}", "out", facts, Limits(rows=300))
        assert len(found) == 270


def test_small_tables_are_crossed_before_a_key_that_all_rows_share():
    facts = {"at": [(n, "project") for n in range(500)], "a": [(1,), (2,), (3,)]}
    text = "out(p, q) :- a(p), at(p, t), at(q, t), a(q)"
    assert len(rows(text, "out", facts, Limits(rows=20))) == 9


def test_change_events():
    text = """
        s(1) insert[s(2)]
        out(x) :- s(x), lt(x, 2)
        insert[out(x) :- s(x), gt(x, 1)]
        delete[out(x) :- lt(x, 2), s(x); "policy"]
    """
    assert rows(text) == {(2,)}


def test_policies_refer_to_each_other(ftc):
    files = {
        "base-lib.dl": "t(1) t(2) out(9)",
        "rest.yaml": (
            "name: Skip\nrules:\n- rule: t(2)\n---\n"
            "name: Main\nrules:\n- rule: >\n    out(x) :- base_lib:t(x),\n"
            "      not Skip:t(x)\n"
        ),
    }
    assert ftc("eval", *files, "--query", "Main:out", files=files).out == "out(1)\n"
    ambiguous = ftc("eval", *files, "--query", "out")
    assert ambiguous.status == 1
    assert "base_lib:out or Main:out" in ambiguous.err


def test_stored_text_may_be_yaml():
    program = policy.from_text("# mine\nname: no\nrules:\n  - rule: out(1)\n")
    assert program.policies == ("no",)
    assert Model(program, {}).rows(program.find("out")) == {(1,)}


def test_text_is_never_run_as_python(tmp_path):
    target = tmp_path / "made"
    code = f"__import__('os').mkdir('{target}')"
    text = f's("{code}") out(z) :- s(x), pack_date(x, "{{0}}", 1, z)'
    assert rows(text) == {(code + "-{0}-1",)}
    assert not target.exists()


CLEAN = {
    "p.dl": '# é\ns("é")\ns("a\\\nb")\nout(x) :-\n  s(x)  // end\n',
    "p.yaml": "name: p\nrules:\n- rule: s('é')\n- rule: |\n    out(x) :-\n      s(x)\n",
}


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("  ", "\t").replace(": ", ":\xa0").encode(),
        lambda text: text.replace("(x) :-", "(x)\t:-\xa0").encode(),
    ],
)
def test_files_as_people_save_them(ftc, name, save):
    argv = ("eval", name, "--query", "out")
    clean = ftc(*argv, files={name: CLEAN[name]})
    assert 'out("é")' in clean.out
    assert ftc(*argv, files={name: save(CLEAN[name])}) == clean
