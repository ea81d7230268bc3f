"""``ftc``'s commands, beside scripts that only parse or fetch their input."""

import sys

from tests.bench.interfaces.table import BESIDE_A_FLOOR, Call, Row, command

_FETCH = """
import openstack
network = openstack.connect().network
for path in ("/ports", "/flowtaps"):
    print(len(network.get(path).json()[path[1:]]))
"""
_PARSE = """
import sys, lark, yaml
with open("ftc/language/grammar.lark") as grammar, open(sys.argv[1]) as text:
    lark.Lark(grammar, parser="lalr", lexer="basic", start="policy").parse(text.read())
"""


def _long_policy(project):
    """Of as many statements as the project has contracts."""
    path = project.policy.with_suffix(".long.dl")
    if not path.exists():
        lines = (
            f'may_connect("s{n}", "s{n + 1}", "tcp", 80)\n' for n in range(project.many)
        )
        path.write_text("".join(lines))
    return path


def ftc(everything):
    def call(name, *words, file=lambda project: project.policy):
        def run(project):

            return command(project, [*words, file(project)])

        return Call(name, run)

    parse = call("Lark's parse", sys.executable, "-c", _PARSE, file=_long_policy)
    fetch = call("fetching the ports and contracts", sys.executable, "-c", _FETCH)
    beside = {"most": BESIDE_A_FLOOR}
    if not everything:
        beside |= {"growth": None, "peer_is_slow": True}
    return [
        Row(
            call("check", "ftc", "check", file=_long_policy), parse, most=BESIDE_A_FLOOR
        ),
        Row(call("plan", "ftc", "plan"), fetch, **beside),
        *[Row(call("snapshot", "ftc", "snapshot"), fetch, **beside)] * everything,
    ]
