"""A service graph, and its drawing as SVG.

The drawing holds no script, style sheet or link, and all text in it is escaped,
so a page may include it as it is. Its elements have ``flowtap-*`` classes and
``data-*`` attributes, by which a page can style them or react to them.
"""

import enum
import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ftc.language.values import printable
from ftc.suggest import layout
from ftc.suggest.layout import Point, Size

# With more links than this, labels would hide the lines; tooltips remain.
_LABELLED_LINKS = 30
_LISTED_VIOLATIONS = 40
_TOOLTIP_LINES = 30
_NAME_CHARACTERS = 28
_MARGIN = 20
_LINE = 18
_INK = "#1f2933"


class Standing(enum.StrEnum):
    LEGITIMATE = "legitimate"
    EXCESS = "excess"
    VIOLATION = "violation"


@dataclass(frozen=True)
class Service:
    name: str
    protected: bool = True


@dataclass(frozen=True)
class Link:
    client: str
    server: str
    standing: Standing = Standing.LEGITIMATE
    label: str = ""
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Graph:
    services: Sequence[Service]
    links: Sequence[Link]
    title: str = "Service graph"


class _Pen(NamedTuple):
    colour: str
    width: float
    dashes: str
    meaning: str


# Width and dashes differ too, so that the drawing does not rely on colour.
_PENS = {
    Standing.LEGITIMATE: _Pen("#5b7a99", 1.2, "none", "allowed and seen"),
    Standing.EXCESS: _Pen("#b7791f", 1.2, "5 4", "allowed, never seen"),
    Standing.VIOLATION: _Pen("#d11a2a", 2.6, "none", "seen, not allowed"),
}


def svg(graph: Graph) -> str:
    """One ``<svg>`` element. A link's ends need not be among the services."""
    # Violations go last: they are drawn on top, and are what points backward.
    links = sorted(graph.links, key=lambda link: list(_PENS).index(link.standing))
    protected = {name: False for link in links for name in (link.client, link.server)}
    protected |= {service.name: service.protected for service in graph.services}
    boxes = {name: Size(_width(_name(name), 13) + 22, 28) for name in protected}
    few = len(links) <= _LABELLED_LINKS
    arrows = [
        layout.Arrow(
            link.client,
            link.server,
            Size(_width(_name(link.label), 11) + 8, 14) if few and link.label else None,
            None if few or link.standing == Standing.VIOLATION else link.standing,
        )
        for link in links
    ]
    placed = layout.arrange(boxes, arrows)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _add(root, "title").text = printable(graph.title)
    _add(root, "rect", width="100%", height="100%", fill="white")
    key_width = _key(root, graph.title, {link.standing for link in links})
    top = _MARGIN + 4 * _LINE
    body = _add(root, "g", transform=f"translate({_MARGIN} {top})")
    for link, route in zip(links, placed.routes, strict=True):
        points = route.points or _loop(placed.centres[link.client], boxes[link.client])
        _link(body, link, points, route.label, faint=not few)
    violations = [link for link in links if link.standing == Standing.VIOLATION]
    offenders = {link.client for link in violations}
    for name, centre in placed.centres.items():
        _box(body, Service(name, protected[name]), centre, boxes[name], offenders)

    y = top + placed.size.height + _LINE
    notes = _notes(violations)
    for note in notes:
        y += _LINE
        _text(root, note, Point(_MARGIN, y), 12, fill=_PENS[Standing.VIOLATION].colour)
    widths = (placed.size.width, key_width, *(_width(note, 12) for note in notes))
    width, height = round(max(widths) + 2 * _MARGIN), round(y + _MARGIN)
    root.attrib |= {
        "class": "flowtap-graph",
        "font-family": "DejaVu Sans, Verdana, sans-serif",
        "viewBox": f"0 0 {width} {height}",
        "width": str(width),
        "height": str(height),
    }
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _key(root: Element, title: str, used: set[Standing]) -> float:
    title = _cut(title, 100)
    _text(root, title, Point(_MARGIN, _MARGIN + 6), 16, font_weight="bold")
    x, y = float(_MARGIN), _MARGIN + 1.8 * _LINE
    for pen in (pen for standing, pen in _PENS.items() if standing in used):
        _line(root, [Point(x, y), Point(x + 36, y)], pen)
        _text(root, pen.meaning, Point(x + 42, y), 11)
        x += 62 + _width(pen.meaning, 11)
    for meaning, protected in (("protected", True), ("not protected", False)):
        _frame(root, Point(x + 11, y), Size(22, 14), protected)
        _text(root, meaning, Point(x + 28, y), 11)
        x += 48 + _width(meaning, 11)
    return max(x, _width(title, 18))


def _notes(violations: Sequence[Link]) -> list[str]:
    notes = [
        _cut(f"{_name(link.client)} \u2192 {_name(link.server)}: {detail}", 130)
        for link in violations
        for detail in link.details or (link.label,)
    ]
    if (more := len(notes) - _LISTED_VIOLATIONS) > 0:
        return [*notes[:_LISTED_VIOLATIONS], f"and {more:,} more"]
    return notes


def _link(
    parent: Element, link: Link, points: list[Point], label: Point | None, faint: bool
) -> None:
    pen = _PENS[link.standing]
    group = _add(parent, "g", data_client=link.client, data_server=link.server)
    group.set("class", f"flowtap-link flowtap-{link.standing}")
    if faint and link.standing == Standing.LEGITIMATE:
        group.set("opacity", "0.55")
    lines = [f"{link.client} \u2192 {link.server}: {pen.meaning}", *link.details]
    _add(group, "title").text = "\n".join(_cut(t, 200) for t in lines[:_TOOLTIP_LINES])
    _line(group, points, pen)
    if label:
        text = _name(link.label)
        width = _width(text, 11) + 6
        x, y = label.x - width / 2, label.y - 7
        _add(group, "rect", x=x, y=y, width=width, height=14, fill="white")
        _text(group, text, label, 11, fill=pen.colour, text_anchor="middle")


def _line(parent: Element, points: list[Point], pen: _Pen) -> None:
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
    _add(parent, "path", d="".join(steps), fill="none", stroke=pen.colour, **stroke)
    half = 2.5 + pen.width
    head = f"M{tip.x:.1f} {tip.y:.1f}l{back} {-half:.1f}v{2 * half:.1f}z"
    _add(parent, "path", d=head, fill=pen.colour)


def _loop(centre: Point, size: Size) -> list[Point]:
    """Over the top of the box, and back in at its left."""
    left, top = centre.x - size.width / 2, centre.y - size.height / 2
    corners = [(14, 0), (8, -6), (-14, -6), (-18, 2), (-12, 6), (0, 6)]
    return [Point(left + x, top + y) for x, y in corners]


def _box(
    parent: Element, service: Service, centre: Point, size: Size, offenders: set[str]
) -> None:
    group = _add(parent, "g", data_service=service.name)
    group.set("class", "flowtap-service")
    _add(group, "title").text = _cut(service.name, 255)
    frame = _frame(group, centre, size, service.protected)
    if service.name in offenders:
        frame.attrib |= {
            "stroke": _PENS[Standing.VIOLATION].colour,
            "stroke-width": "2.4",
        }
    _text(group, _name(service.name), centre, 13, text_anchor="middle")


def _frame(parent: Element, centre: Point, size: Size, protected: bool) -> Element:
    return _add(
        parent,
        "rect",
        x=centre.x - size.width / 2,
        y=centre.y - size.height / 2,
        width=size.width,
        height=size.height,
        rx=4 if protected else size.height / 2,
        fill="#e3eefa" if protected else "white",
        stroke="#35597d" if protected else "#7b8794",
    )


def _text(parent: Element, text: str, at: Point, size: int, **style: object) -> None:
    style = {"fill": _INK, "font_size": size, **style}
    _add(parent, "text", x=at.x, y=at.y + 0.35 * size, **style).text = text


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    element = ElementTree.SubElement(parent, tag)
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else printable(str(value))
        element.set(name.replace("_", "-"), text)
    return element


def _name(text: str) -> str:
    return _cut(text, _NAME_CHARACTERS)


def _cut(text: str, most: int) -> str:
    """Also removes the control characters, which XML cannot hold."""
    text = printable(text)
    return text if len(text) <= most else text[: most - 1] + "\u2026"


def _width(text: str, size: int) -> float:
    """An estimate, as the font is the viewer's."""
    ems = 0.0
    for character in text:
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
            ems += 1
        else:
            ems += 0.74 if character.isupper() else 0.6
    return ems * size
