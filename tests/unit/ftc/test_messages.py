"""Errors and warnings: where they point and what they say."""

import pickle

import pytest

from ftc import policy
from ftc.language.diagnostics import PolicyError
from tests.unit.ftc.samples import errors

TAP = 'execute[flowtap:tap(p, "m", {})] :- flowtap:port_tags(p, _)'


def test_layout(ftc):
    result = ftc("check", "p.dl", files={"p.dl": "\n\tout(p) :- nova:tag(p, _)"})
    assert result.status == 1
    assert result.err.splitlines() == [
        "p.dl:2:12: error: there is no table 'nova:tag' (Congress would read it as "
        "empty) [table]",
        " 2 |     out(p) :- nova:tag(p, _)",
        "   |               ^^^^^^^^",
        "   = hint: did you mean 'nova:tags'?",
    ]


def test_one_run_shows_every_error_and_no_follow_up():
    text = """\
a(1, ) b(2)
ok(x) :- a(x, y),
         b(y)
c(x :- a(x),
    b(x)
d(x) :- ok(y)
e("open
f(080); g(x) :- neutronv2:ports(idd=x)
h(x) :- c(x),
"""
    assert [(e.line, e.code) for e in errors(text)] == [
        (1, "syntax"),
        (4, "syntax"),
        (6, "unsafe"),
        (7, "syntax"),
        (8, "syntax"),
        (8, "column"),
        (9, "syntax"),
    ]


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("p(\u201cweb\u201d)", 3, "curly quote \u201c (U+201C LEFT DOUBLE"),
        ("p(\u2018web\u2019)", 3, "curly quote"),
        ('p("web\u201d)', 3, "a curly quote does not end it"),
        ("p(x) :- q(x), x > 1", 17, "no operators"),
        ("p(x) :- q(x), x = 1", 17, "no operators"),
        ("p(x) :- q(x), x != 1", 18, "not equal(x, y)"),
        ("p(x) :- q(x != 1)", 13, "not equal(x, y)"),
        ("p :- builtin:neq(1, 2)", 6, "not equal(x, y)"),
        ("% note", 1, "a comment starts with"),
        ("p(10.0.0.1)", 7, "address"),
        ("p(1) /* note", 6, "not closed"),
        ("p(delete)", 3, "reserved word"),
        ("p(1e999)", 3, "too large"),
        ("p(\ud800)", 3, "half of a character"),
        ("p(1)\x00", 5, "U+0000"),
        ("delete[p(1)]", 8, "Congress would ignore"),
        ("a(x), b(x) :- c(x)", 7, "only one head"),
        ("q(1) p(_) :- q(_)", 8, "'_' in the head"),
        ("q(1) p(prot) :- q(port)", 8, "did you mean 'port'"),
        ("p(z) :- plus(z, 1, y), plus(y, 1, z)", 14, "nothing binds"),
        ("q(1) p(x) :- q(a=x)", 16, "no named or numbered columns"),
        ("p(x) :- nova:tags(7=x)", 19, "server_id, tag"),
        ("p(x) :- neutronv2:ports(project_id=x)", 25, "tenant_id"),
        ("p(x) :- flowtap:member_load(host=x)", 9, "for admins"),
        ("p(x) :- flowtap:port_hosts(x, _)", 9, "for admins"),
        ("p(x) :- nova:servers(host_name=x)", 9, "use host_id"),
        ('p :- validate_string("(a)\\1", 0, 0, 0, "aa", "")', 6, "backreferences"),
        ('flowtap:tap("a", "b", "", "forward")', 1, "execute[flowtap:tap("),
        (TAP.format('""'), 9, "4 or 5 arguments"),
        (TAP.format('"tp_dts = 80", "forward"'), 29, "tp_dst"),
        (TAP.format('"", "redirct"'), 33, "did you mean 'redirect'"),
        (TAP.format('"", "forward", "provider = true"'), 44, "for admins"),
        (TAP.format('"", "redirect", "snaplen = 96"'), 45, "only for forward"),
    ],
)
def test_error(text, column, words):
    first = errors(text)[0]
    assert (first.line, first.column) == (1, column)
    assert words in f"{first.message} {first.hint}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "public(1) out(x) :- pubic(x)",
            "never defined did you mean 'pub",
        ),
        ("out(x) :- port_tags(x, _)", "flowtap:port_tags"),
        ("out(x) :- neutron:ports(id=x)", "did you mean 'neutronv2'"),
        ("out(x) :- neutronv2:networks(id=x, shared=True)", 'write "True"'),
        ('execute[flowtp:tap("a", "b", "", "forward")]', "makes no contract"),
        ('execute[FlowTap:Tap("a", "b", "", "forward")]', "makes no contract"),
        ('execute[flowtap.tap("a", "b", "", "forward")]', "makes no contract"),
        ('tap("a", "b", "", "forward")', "makes no contract"),
        ("out(p) :- flowtap:port_tags(p, public)", 'write "public"'),
        ("out(p) :- flowtap:port_tags(port_id=p, tag=web)", 'write "web"'),
        ('out(x) :- neutronv2:networks(id=x, shared="true")', 'is never "true"'),
        ("out(x) :- neutronv2:ports(id=x, admin_state_up=1)", "is never 1"),
        ("q(1) out(x) :- q(x), neq(x, 2)", "not equal(x, y)"),
        ("q(1)\nout(x) :- q(x) # if\n\tenabled", "missing comma"),
        (
            "name: p\nrules:\n- rule: q(1)\n- rule: >\n   p(x) :- q(x) # c\n   , false",
            "the comment hides the next one",
        ),
    ],
)
def test_warning(text, words):
    (warning,) = policy.from_text(text).warnings
    assert words in f"{warning.message} {warning.hint}"


@pytest.mark.parametrize(
    "text",
    [
        "out(p) :- flowtap:port_tags(p, tag), flowtap:port_tags(p, _any)",
        "out(p, role) :- flowtap:port_tags(p, role)",
        'tap(1, 2, 3, 4) out(p) :- tap(p, _, _, _), neutronv2:networks(shared="True")',
        "  out(x) :-\n    q(x)\n  q(1)",
        "out(x) :- q(x);\n  q(1)",
        "name: p\nrules:\n- rule: |\n   p :- true # c\n   , false",
        "name: p\nrules:\n- rule: >\n   p('#', /* # */\n   '//') # c\n- rule: q",
    ],
)
def test_no_false_alarm(text):
    assert policy.from_text(text).warnings == ()


def test_a_numbered_file_can_be_read_by_prefix(ftc):
    files = {"a.dl": "p(x) :- _10_base:q(x)", "10-base.dl": "q(1)"}
    result = ftc("eval", *files, "--query", "p", "--format", "json", files=files)
    assert (result.json, result.err) == ([[1]], "")


def test_a_member_may_pass_over_a_hidden_column():
    text = "out(i, t) :- nova:servers(i, a, b, c, d, e, f, g, h, host, t)"
    assert policy.from_text(text).datasource_tables == {"nova:servers"}


@pytest.mark.parametrize(
    ("rules", "line", "column", "words"),
    [
        ("- rule: >\n    p(x) :-\n    q(x), é\n", 5, 11, "unexpected character"),
        ('- rule: "p(\\"é\\", y)"\n', 3, 19, "variable 'y'"),
        ("- rule: p(1) q(2)\n", 3, 14, "holds 2"),
        ("- rule: p(1)\n  coment: x\n", 4, 3, "did you mean 'comment'"),
        ("- rule: p(1)\n  rule: p(2)\n", 4, 3, "given twice"),
        ("- p(1)\n", 3, 3, "'rule' is missing"),
        ("- rule: p(1)\n```\n", 4, 1, "Markdown"),
        ("- rule: p(1)\nkind: z4\n", 4, 7, "unknown kind"),
        ("- rule: " + "[" * 500, 3, 15, "levels"),
    ],
)
def test_yaml_errors_point_into_the_file(rules, line, column, words):
    first = errors("name: p\nrules:\n" + rules, "p.yaml")[0]
    assert (first.line, first.column) == (line, column)
    assert words in f"{first.message} {first.hint}"


def test_another_encoding_is_named_with_its_place(ftc):
    result = ftc("check", "p.dl", files={"p.dl": 'a(1)\nb("é")'.encode("cp1252")})
    assert result.status == 1
    assert "p.dl:2:4: byte 0xe9 is not valid UTF-8" in result.err


def test_check_as_json(ftc):
    result = ftc("check", "p.dl", "--format", "json", files={"p.dl": "a :- b"})
    assert result.status == 0
    assert [(d["severity"], d["line"], d["column"]) for d in result.json] == [
        ("warning", 1, 6)
    ]


def test_messages_cannot_drive_a_terminal_and_survive_a_pipe():
    error = PolicyError(errors('p("\x1b[2J", x)'))
    assert "\x1b" not in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
