"""A filter: checked, in canonical form, and able to describe its replies."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flowtap.model import limits
from flowtap.model.filter import fields, syntax
from flowtap.model.filter.fields import FIELDS, IPV6_NAMES
from flowtap.model.filter.notation import Address, Notation
from flowtap.model.filter.stacks import IPV6_EXTENSIONS, Stack, stacks
from flowtap.model.filter.syntax import FlowError, Term, quote
from flowtap.model.filter.values import TooManyMatches, Values

__all__ = ["Flow", "FlowError", "parse"]

_NW_NAMES = {ipv6: nw for nw, ipv6 in IPV6_NAMES.items()}
_VLAN_WITHOUT_PRIORITY = 0x1FFF
_PASTED_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")


@dataclass(frozen=True, repr=False)
class Flow:
    """Made by `parse`. Its ``str`` is canonical, and it is false if it is empty."""

    terms: tuple[tuple[str, Values], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __str__(self) -> str:
        return "; ".join(self._write(name, values) for name, values in self.terms)

    def __repr__(self) -> str:
        return f"<Flow {str(self)!r}>"

    def _write(self, name: str, values: Values) -> str:
        notation: Notation = FIELDS[name].notation
        if name == "nw_proto" and _is_arp(dict(self.terms)):
            name, notation = "arp_op", fields.ARP_OPCODE
        items = notation.write(values)
        value = items[0] if len(items) == 1 else "{" + ", ".join(items) + "}"
        return f"{name} = {value}"

    def mirrored(self) -> "Flow":
        """The filter for the replies to this one's frames.

        A term that says nothing about a reply leaves only its prerequisites:
        ``tcp_flags = +syn`` is answered by any TCP.
        """
        terms = _with_prerequisites(dict(self.terms))
        image = {
            mirror: values
            for name, values in terms.items()
            if (mirror := FIELDS[name].mirror)
        }
        if "icmp_type" in image:
            image["icmp_type"] = _swap(image["icmp_type"], fields.ICMP_PAIRS)
        if "nw_proto" in image and _is_arp(terms):
            image["nw_proto"] = _swap(image["nw_proto"], fields.ARP_PAIRS)
        if "vlan_tci" in image:
            image["vlan_tci"] = _without_priority(image["vlan_tci"])
        if "dl_vlan_pcp" in terms:
            image.setdefault("dl_vlan", Values.of(16, ranges=[(0, 0xFFF)]))
        return _canonical(image)

    @property
    def mirrors_exactly(self) -> bool:
        """Whether `mirrored` keeps the meaning of every term."""
        return all(
            FIELDS[name].mirror
            and (name != "vlan_tci" or values == _without_priority(values))
            for name, values in self.terms
        )


def parse(text: str) -> Flow:
    """Read a filter, or raise `FlowError`."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = _PASTED_SPACE.sub(" ", text).rstrip(" \t\n")
    _check_length(text, "the filter")
    return _parse(text)


@functools.lru_cache(maxsize=8192)
def _parse(text: str) -> Flow:
    terms, origins = _combine(syntax.read(text))
    try:
        found = stacks(terms)
        if not found:
            raise _contradiction(terms, origins)
        if sum(math.prod(map(len, s.values())) for s in found) > limits.FILTER_MATCHES:
            raise TooManyMatches
        if any("arp_op" in s for s in found) and any("ip_proto" in s for s in found):
            raise origins["nw_proto"].error(
                "this is a protocol in IP but an opcode in ARP; use a filter for each"
            )
        flow = _canonical(terms)
        canonical = str(flow)
    except TooManyMatches as error:
        widest = max(terms, key=lambda name: _breadth(name, terms[name]))
        raise origins[widest].error(str(error)) from None
    # The API stores and returns the canonical form, so that must be within the limit
    # too.
    _check_length(canonical, "the filter in canonical form")
    return flow


def _check_length(text: str, what: str) -> None:
    if len(text) > limits.FILTER_CHARACTERS:
        raise FlowError(
            f"{what} has {len(text):,} characters, more than the limit of "
            f"{limits.FILTER_CHARACTERS:,}; use ranges, prefixes or several contracts"
        )


def _breadth(name: str, values: Values) -> float:
    try:
        notation = FIELDS[name].notation
        return max(len(notation.blocks(values, h)) for h in ("ipv4", "ipv6"))
    except TooManyMatches:
        return math.inf


def _combine(
    conditions: list[syntax.Condition],
) -> tuple[dict[str, Values], dict[str, Term]]:
    """What each field must be, and the term that last narrowed it."""
    terms: dict[str, Values] = {}
    origins: dict[str, Term] = {}
    for condition in conditions:
        name = _NW_NAMES.get(condition.field, condition.field)
        values = condition.values
        if name in terms:
            try:
                values &= terms[name]
            except TooManyMatches as error:
                raise condition.term.error(str(error)) from None
        if not values:
            advice = "" if condition.implied else "; for either, write a set: {a, b}"
            if condition.implied and name == "nw_proto":
                advice = "; for either, write a set, as in nw_proto = {TCP, UDP}"
            raise condition.term.error(
                f"it can never match together with {quote(origins[name].text)}, "
                f"as all terms must hold{advice}"
            )
        if values != terms.get(name):
            terms[name], origins[name] = values, condition.term
    return terms, origins


def _contradiction(terms: dict[str, Values], origins: dict[str, Term]) -> FlowError:
    """Blame the last of the fewest terms that cannot hold together."""
    core = dict(terms)
    for name in reversed(FIELDS):
        rest = {other: values for other, values in core.items() if other != name}
        if name in core and not stacks(rest):
            core = rest
    *others, last = sorted(
        {origins[name] for name in core}, key=lambda term: (term.line, term.column)
    )
    reason = "it can never match"
    if others:
        reason += " together with " + " and ".join(quote(t.text) for t in others)
    protocol = core["nw_proto"].only if "nw_proto" in core else None
    if "vlan_tci" in core:
        reason += "; vlan_tci has bit 0x1000 set in every tagged frame"
    elif "ip_frag" in core and any(FIELDS[name].layer == 4 for name in core):
        reason += "; a later fragment has no transport header"
    elif all(FIELDS[name].layer < 4 for name in core):
        if protocol in (fields.ICMP, fields.ICMPV6):
            reason += "; ICMP belongs to IPv4 and ICMPv6 to IPv6"
        elif protocol in IPV6_EXTENSIONS:
            reason += "; in IPv6, nw_proto is what follows the extension headers"
    return last.error(reason)


def _with_prerequisites(terms: Mapping[str, Values]) -> dict[str, Values]:
    """The same filter, with all that was inferred spelled out."""
    found = stacks(terms)
    explicit = dict(terms)
    layers = {FIELDS[name].layer for name in terms}
    if layers & {3, 4}:
        explicit["dl_type"] = Values.of(16, _numbers(found, "eth_type"))
    if 4 in layers:
        explicit["nw_proto"] = Values.of(8, _numbers(found, "ip_proto"))
    if any(FIELDS[name].icmp_types for name in terms):
        explicit["icmp_type"] = Values.of(8, _numbers(found, "icmpv6_type"))
    return explicit


def _numbers(found: list[Stack], name: str) -> list[int]:
    return [value for stack in found for value, _ in stack[name]]


def _canonical(given: Mapping[str, Values]) -> Flow:
    terms = _with_prerequisites({_NW_NAMES.get(n, n): v for n, v in given.items()})
    found = stacks(terms)
    # What goes without saying is left out, but ARP or a lone protocol reads better.
    for name in ("dl_type", "nw_proto", "icmp_type"):
        if name in terms and not _is_arp(terms):
            rest = {other: values for other, values in terms.items() if other != name}
            if (name == "dl_type" or terms[name].only is None) and stacks(
                rest
            ) == found:
                terms = rest
    for nw, ipv6 in IPV6_NAMES.items():
        if nw in terms and all(v & Address.IPV6 for v, _ in terms[nw].blocks()):
            terms[ipv6] = terms.pop(nw)
    return Flow(tuple((name, terms[name]) for name in FIELDS if name in terms))


def _is_arp(terms: Mapping[str, Values]) -> bool:
    return "dl_type" in terms and any(
        number in terms["dl_type"] for number in (fields.ARP, fields.RARP)
    )


def _swap(values: Values, pairs: Iterable[tuple[int, int]]) -> Values:
    partner = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
    return Values.of(values.bits, (partner.get(n, n) for n in values.numbers()))


def _without_priority(tci: Values) -> Values:
    blocks = FIELDS["vlan_tci"].notation.blocks(tci, "eth")
    return Values.of(16, blocks=((v, m & _VLAN_WITHOUT_PRIORITY) for v, m in blocks))
