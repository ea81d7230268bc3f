"""Draw a row's ratios: each round, the median with its interval, and the target."""

import statistics

from matplotlib.figure import Figure as Canvas

from tests.bench.figures import interval

COLOURS = {"met": "tab:green", "missed": "tab:red", "undecided": "tab:orange"}


def draw(title, figures, path):
    ratios = [figure for figure in figures if figure.theirs is not None][::-1]
    if not ratios:
        return
    canvas = Canvas((10, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = canvas.subplots()
    axes.axvline(1, color="lightgrey")
    for line, figure in enumerate(ratios):
        values, colour = figure.values, COLOURS.get(figure.verdict, "tab:blue")
        axes.plot(values, [line] * len(values), ".", color="silver")
        axes.plot(interval(values)[:2], [line, line], color=colour)
        axes.plot(statistics.median(values), line, "o", color=colour)
        if figure.target is not None:
            axes.plot(figure.target, line, "k|", markersize=14)
    axes.set_yticks(range(len(ratios)), [f"{f.name} / {f.against}" for f in ratios])
    axes.set_ylim(-0.5, len(ratios) - 0.5)
    axes.set_xlabel("ratio; the black bar is the target")
    canvas.suptitle(title)
    canvas.savefig(path)
