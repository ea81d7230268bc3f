"""Generated filters, against the reference matcher."""

import random
from collections import Counter

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from flowtap.model.contract import Direction, Terms
from flowtap.model.filter.fields import FIELDS
from flowtap.model.flow import FlowError, parse
from flowtap.model.matching.match import WIDTHS, expand
from flowtap.model.matching.selection import select
from tests.unit.model import reference
from tests.unit.model.reference import filters, hits, meets, openflow, spell

_rng = random.Random(1)
FRAMES = [(f, openflow(f)) for f in (reference.frame(_rng) for _ in range(250))]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def accepted(terms, rng):
    """The parsed filter; None if it is rightly refused, or too wide to be quick."""
    try:
        flow = parse(spell(terms, rng))
    except FlowError as error:
        if "limit" not in error.reason:
            assert "can never match" in error.reason
            assert not any(meets(terms, frame) for frame, _ in FRAMES)
        return None
    return flow if len(expand(flow)) <= 64 else None


def test_matches_agree_with_the_reference():
    met, missed = Counter(), Counter()

    @seeded(500)
    @given(filters())
    def check(terms):
        if (flow := accepted(terms, random.Random(0))) is not None:
            matches = expand(flow)
            for frame, fields in FRAMES:
                expected = meets(terms, frame)
                assert hits(matches, fields) == expected, (flow, frame)
                (met if expected else missed).update(terms.keys())

    check()
    assert met.keys() == missed.keys() == FIELDS.keys()


@seeded(200)
@given(filters(), st.integers())
def test_every_spelling_has_one_text_which_parses_back(terms, seed):
    rng = random.Random(seed)
    if (flow := accepted(terms, rng)) is not None:
        assert str(parse(spell(terms, rng))) == str(flow)
        assert parse(str(flow)) == flow
        assert parse(str(flow.mirrored())) == flow.mirrored()


@seeded(200)
@given(filters())
def test_the_mirror_image_takes_the_replies(terms):
    rng = random.Random(0)
    if (flow := accepted(terms, rng)) is None:
        return
    mirror = expand(flow.mirrored())
    for frame, _ in FRAMES[:100]:
        taken = hits(mirror, openflow(reference.reply(frame, rng)))
        if flow.mirrors_exactly:
            assert taken == meets(terms, frame), frame
        else:
            assert taken or not meets(terms, frame), frame
    if flow.mirrors_exactly:
        assert flow.mirrored().mirrored() == flow


@seeded(150)
@given(filters())
def test_guards_catch_fragments_and_add_nothing_to_whole_packets(terms):
    if (flow := accepted(terms, random.Random(0))) is None:
        return
    selection = select(
        Terms(flow=str(flow), exclude=(str(flow),), replies=False), Direction.EGRESS
    )
    hidden = ("tcp_", "udp_", "sctp_", "icmp", "ipv6_nd", "conn_hash")
    for frame, fields in FRAMES[:100]:
        expected = meets(terms, frame)
        if not fields.get("ip_frag"):
            assert hits(selection.take, fields) == expected, frame
            opens = frame.get("tcp_flags", 0) & 0x12 == 0x02
            # Some spellings of a term constrain nothing, so the flow is asked.
            named = {name for name, _ in flow.terms} & {"tp_src", "tp_dst", "tcp_flags"}
            borrows = opens and named == {"tp_src"}
            assert hits(selection.leave, fields) == (expected and not borrows), frame
            continue
        seen = fields | {name: 0 for name in WIDTHS if name.startswith(hidden)}
        if "ipv6_src" in seen and frame["ip_frag"] == "later":
            seen["ip_proto"] = 44
        assert hits(selection.take, seen) or not expected, frame
        assert expected or not hits(selection.leave, seen), frame


_WORDS = [
    *FIELDS,
    *"={}/-+|,;\n\0 .:\ud800٣²",
    "0x",
    "80",
    "9" * 30,
    "::",
    "tcp",
    "arp",
]


@seeded(300)
@given(
    st.sampled_from(["", *(f"{name}=" for name in FIELDS)]),
    st.lists(st.sampled_from(_WORDS), max_size=6).map("".join),
)
@example("tp_dst=", "9" * 4080)
@example("tp_dst=", "{" * 2000 + "}" * 2000)
def test_any_text_is_a_filter_or_a_printable_error(start, rest):
    try:
        flow = parse(start + rest)
    except FlowError as error:
        assert str(error).isascii() and str(error).isprintable()
        assert len(str(error)) < 500
    else:
        assert parse(str(flow)) == flow
