"""Integrity rules that hold together, and the values that a request has for them."""

import hashlib
from typing import Final

from flowtap.model.rules import Direction, Protocol, Rules, Selector
from flowtap.monitor.gate.protocols.requests import Operation, Type

# A longer value is kept as its digest.
_KEPT_CHARACTERS: Final = 64


class Binding:
    """The integrity rules with one ``kind`` and ``serving``."""

    def __init__(
        self,
        kind: str,
        serving: str,
        pairs: list[tuple[Selector, Selector]],
        graced: bool,
    ) -> None:
        self.kind = kind
        self.serving = serving
        # Of the outgoing request, and of the one that is served.
        self.values = [value for value, _ in pairs]
        self.equals = [equals for _, equals in pairs]
        self.graced = graced
        # Equal when the same rules are loaded again.
        self.name = _digest(repr((kind, serving, pairs, graced)))


class Claim:
    """Raises what ``Operation.value`` raises."""

    def __init__(
        self,
        binding: Binding,
        selectors: list[Selector],
        operation: Operation,
        pattern: str,
    ) -> None:
        self.rule = binding.name
        self.graced = binding.graced
        self.count = len(selectors)
        # A bit for each value that is known to be of that type.
        self.strings = self.numbers = 0
        texts = []
        for selector in selectors:
            value = operation.value(selector, pattern)
            texts.append(value.text)
            self.strings = 2 * self.strings + int(value.type is Type.STRING)
            self.numbers = 2 * self.numbers + int(value.type is Type.NUMBER)
        text = texts[0] if len(texts) == 1 else repr(texts)
        # Equal for the same rule and the same texts.
        self.key = (
            f"{self.rule}={text}"
            if len(text) <= _KEPT_CHARACTERS
            else f"{self.rule}#{_digest(text)}"
        )

    def agrees(self, other: "Claim") -> bool:
        return self.key == other.key and not (
            self.strings & other.numbers or self.numbers & other.strings
        )


def bindings(rules: Rules) -> list[Binding]:
    pairs: dict[tuple[str, str], set[tuple[Selector, Selector]]] = {}
    for rule in rules.integrity:
        together = pairs.setdefault((rule.kind, rule.serving), set())
        if rule.value and rule.equals:
            together.add((rule.value, rule.equals))
    graced = graced_kinds(rules)
    return [
        Binding(kind, serving, sorted(together, key=str), kind in graced)
        for (kind, serving), together in pairs.items()
    ]


def graced_kinds(rules: Rules) -> set[str | None]:
    """Those of the requests that the port sends without waiting for an answer."""
    return {
        rule.kind
        for rule in rules.requests
        if rule.direction is Direction.OUT and rule.protocol is Protocol.AMQP
    }


def _digest(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16).hexdigest()
