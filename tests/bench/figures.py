"""Take samples in turns, and judge the median of paired ratios against a target."""

import dataclasses
import math
import random
import statistics

CONFIDENCE = 0.95
#: With fewer, no interval has that confidence.
FEWEST_ROUNDS = 6
#: No interval shows two costs to be exactly equal, so "the same" allows a fifth more.
SAME = 1.2
#: For ten times the work.
LINEAR = 10 * SAME

_chance = random.Random(1)


def interleave(variants, rounds):
    """Sample each variant once a round, in an order that is drawn anew.

    A variant is a function that returns {metric: value}. The result is
    {metric: {variant: [a value for each round]}}.
    """
    names, samples = list(variants), {}
    for _ in range(rounds):
        for name in _chance.sample(names, len(names)):
            for metric, value in variants[name]().items():
                samples.setdefault(metric, {}).setdefault(name, []).append(value)
    return samples


def pooled(parts):
    """Several results of `interleave` as one."""
    samples = {}
    for part in parts:
        for metric, variants in part.items():
            for name, values in variants.items():
                samples.setdefault(metric, {}).setdefault(name, []).extend(values)
    return samples


def typical(samples):
    """One value for each variant, from one metric of `interleave`.

    It is the variant's median share of a round. So neither a slow round nor one
    disturbed sample moves the ratio of two variants.
    """
    totals = list(map(sum, zip(*samples.values(), strict=True)))
    return {
        name: statistics.median(totals)
        * statistics.median(v / t if t else 0 for v, t in zip(own, totals, strict=True))
        for name, own in samples.items()
    }


def interval(values):
    """Where the true median lies, by the sign test, and with what confidence.

    That assumes no distribution.
    """
    ordered, n = sorted(values), len(values)

    def confidence(cut):
        return 1 - 2 * sum(math.comb(n, k) for k in range(cut + 1)) / 2**n

    cut = max((c for c in range(n // 2) if confidence(c) >= CONFIDENCE), default=0)
    return ordered[cut], ordered[-1 - cut], confidence(cut)


@dataclasses.dataclass(frozen=True)
class Figure:
    """Samples of ours. With `theirs`, the target is for each round's ratio."""

    name: str
    unit: str
    ours: list[float]
    against: str | None = None
    theirs: list[float] | None = None
    least: float | None = None
    most: float | None = None
    is_count: bool = False
    """It was counted and not sampled, so one value decides."""

    @property
    def values(self):
        if self.theirs is None:
            return self.ours
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    @property
    def target(self):
        return self.most if self.least is None else self.least

    @property
    def verdict(self):
        """Only a confident interval that is all on one side of the target decides."""
        if self.target is None:
            return ""
        *bounds, confidence = interval(self.values)
        if confidence < CONFIDENCE and not self.is_count:
            return "undecided"
        meets = {
            bound <= self.most if self.least is None else bound >= self.least
            for bound in bounds
        }
        return "undecided" if len(meets) == 2 else "met" if True in meets else "missed"

    def to_json(self):
        low, high, confidence = interval(self.values)
        return dataclasses.asdict(self) | {
            "median": statistics.median(self.values),
            "interval": [low, high],
            "confidence": confidence,
            "verdict": self.verdict,
        }

    def __str__(self):
        low, high, _ = interval(self.values)
        text = f"{self.name}: {_short(statistics.median(self.ours))} {self.unit}"
        if self.theirs is not None:
            text += f"; {self.against} {_short(statistics.median(self.theirs))}"
            text += f"; ratio {_short(statistics.median(self.values))}"
        if low != high:
            text += f" [{_short(low)}, {_short(high)}]"
        if self.target is not None:
            bound = "at most" if self.least is None else "at least"
            text += f"; {bound} {self.target:g}: {self.verdict}"
        return text


def compare(name, unit, samples, against, ours="FlowTap", **target):
    return Figure(name, unit, samples[ours], against, samples[against], **target)


def _short(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
