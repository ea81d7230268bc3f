"""Take samples in turns, and judge the median of paired ratios against a target."""

import dataclasses
import math
import statistics

CONFIDENCE = 0.95


def interleave(variants, rounds):
    """Sample each variant once a round, and start each round with the next one.

    A variant is a function that returns {metric: value}. The result is
    {metric: {variant: [a value for each round]}}.
    """
    names, samples = list(variants), {}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            for metric, value in variants[name]().items():
                samples.setdefault(metric, {}).setdefault(name, []).append(value)
    return samples


def interval(values):
    """Where the true median lies, by the sign test, and with what confidence.

    That assumes no distribution. Under six values even their whole range has less
    than `CONFIDENCE`.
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
        """Only an interval that is all on one side of the target decides."""
        if self.target is None:
            return ""
        meets = {
            bound <= self.most if self.least is None else bound >= self.least
            for bound in interval(self.values)[:2]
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
