"""The strokes of which a service graph's SVG is made. All text in it stays text."""

import itertools
import unicodedata
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ftc.drawing.layout import Point, Size
from ftc.language.values import printable

_NAME_CHARACTERS = 28
INK = "#1f2933"


class Pen(NamedTuple):
    colour: str
    width: float
    dashes: str
    meaning: str = ""


def label_size(text: str) -> Size:
    return Size(text_width(short(text), 11) + 8, 14)


def add_label(parent: Element, text: str, at: Point, pen: Pen) -> None:
    """On an arrow, which it covers."""
    text = short(text)
    width = text_width(text, 11) + 6
    x, y = at.x - width / 2, at.y - 7
    add(parent, "rect", x=x, y=y, width=width, height=14, fill="white")
    add_text(parent, text, at, 11, fill=pen.colour, text_anchor="middle")


def add_arrow(parent: Element, points: list[Point], pen: Pen) -> None:
    *rest, tip = points
    before = next(point for point in reversed(rest) if point.x != tip.x)
    back = -9 if tip.x > before.x else 9
    # The line stops at the arrowhead's base, and is level there.
    base = Point(tip.x + back, tip.y)
    if (tip.x - rest[-1].x) * -back < 81 and rest[1:]:
        rest.pop()
    steps = [f"M{rest[0].x:.1f} {rest[0].y:.1f}"]
    for (x0, y0), (x1, y1) in itertools.pairwise([*rest, base]):
        mid = (x0 + x1) / 2
        steps.append(f"C{mid:.1f} {y0:.1f} {mid:.1f} {y1:.1f} {x1:.1f} {y1:.1f}")
    stroke = {"stroke_width": pen.width, "stroke_dasharray": pen.dashes}
    add(parent, "path", d="".join(steps), fill="none", stroke=pen.colour, **stroke)
    half = 2.5 + pen.width
    head = f"M{tip.x:.1f} {tip.y:.1f}l{back} {-half:.1f}v{2 * half:.1f}z"
    add(parent, "path", d=head, fill=pen.colour)


def loop(centre: Point, size: Size) -> list[Point]:
    """Over the top of the box, and back in at its left."""
    left, top = centre.x - size.width / 2, centre.y - size.height / 2
    corners = [(14, 0), (8, -6), (-14, -6), (-18, 2), (-12, 6), (0, 6)]
    return [Point(left + x, top + y) for x, y in corners]


def add_text(parent: Element, text: str, at: Point, size: int, **style: object) -> None:
    style = {"fill": INK, "font_size": size, **style}
    add(parent, "text", x=at.x, y=at.y + 0.35 * size, **style).text = text


def add(parent: Element, tag: str, **attributes: object) -> Element:
    element = ElementTree.SubElement(parent, tag)
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else printable(str(value))
        element.set(name.replace("_", "-"), text)
    return element


def short(text: str) -> str:
    return cut(text, _NAME_CHARACTERS)


def cut(text: str, most: int) -> str:
    """Also removes the control characters, which XML cannot hold."""
    text = printable(text)
    return text if len(text) <= most else text[: most - 1] + "\u2026"


def text_width(text: str, size: int) -> float:
    """An estimate, as the font is the viewer's."""
    ems = 0.0
    for character in text:
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
            ems += 1
        else:
            ems += 0.74 if character.isupper() else 0.6
    return ems * size
