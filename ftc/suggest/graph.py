"""A service graph, and its drawing as SVG.

The drawing holds no script, style sheet or link, and all text in it is escaped,
so a page may include it as it is. Its elements have ``flowtap-*`` classes and
``data-*`` attributes, by which a page can style them or react to them.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ftc.drawing import layout
from ftc.drawing.layout import Point, Size
from ftc.drawing.strokes import (
    Pen,
    add,
    add_arrow,
    add_label,
    add_text,
    cut,
    label_size,
    loop,
    short,
    text_width,
)
from ftc.language.values import printable

# With more links than this, labels would hide the lines; tooltips remain.
_LABELLED_LINKS = 30
_LISTED_VIOLATIONS = 40
_TOOLTIP_LINES = 30
_MARGIN = 20
_LINE = 18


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


# Width and dashes differ too, so that the drawing does not rely on colour.
_PENS = {
    Standing.LEGITIMATE: Pen("#5b7a99", 1.2, "none", "allowed and seen"),
    Standing.EXCESS: Pen("#b7791f", 1.2, "5 4", "allowed, never seen"),
    Standing.VIOLATION: Pen("#d11a2a", 2.6, "none", "seen, not allowed"),
}


def svg(graph: Graph) -> str:
    """One ``<svg>`` element. A link's ends need not be among the services."""
    # Violations go last: they are drawn on top, and are what points backward.
    links = sorted(graph.links, key=lambda link: list(_PENS).index(link.standing))
    protected = {name: False for link in links for name in (link.client, link.server)}
    protected |= {service.name: service.protected for service in graph.services}
    boxes = {name: Size(text_width(short(name), 13) + 22, 28) for name in protected}
    few = len(links) <= _LABELLED_LINKS
    arrows = [
        layout.Arrow(
            link.client,
            link.server,
            label_size(link.label) if few and link.label else None,
            None if few or link.standing == Standing.VIOLATION else link.standing,
        )
        for link in links
    ]
    placed = layout.arrange(boxes, arrows)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    add(root, "title").text = printable(graph.title)
    add(root, "rect", width="100%", height="100%", fill="white")
    key_width = _key(root, graph.title, {link.standing for link in links})
    top = _MARGIN + 4 * _LINE
    body = add(root, "g", transform=f"translate({_MARGIN} {top})")
    for link, route in zip(links, placed.routes, strict=True):
        points = route.points or loop(placed.centres[link.client], boxes[link.client])
        _link(body, link, points, route.label, faint=not few)
    violations = [link for link in links if link.standing == Standing.VIOLATION]
    offenders = {link.client for link in violations}
    for name, centre in placed.centres.items():
        _box(body, Service(name, protected[name]), centre, boxes[name], offenders)

    y = top + placed.size.height + _LINE
    notes = _notes(violations)
    for note in notes:
        y += _LINE
        add_text(
            root, note, Point(_MARGIN, y), 12, fill=_PENS[Standing.VIOLATION].colour
        )
    widths = (placed.size.width, key_width, *(text_width(note, 12) for note in notes))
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
    title = cut(title, 100)
    add_text(root, title, Point(_MARGIN, _MARGIN + 6), 16, font_weight="bold")
    x, y = float(_MARGIN), _MARGIN + 1.8 * _LINE
    for pen in (pen for standing, pen in _PENS.items() if standing in used):
        add_arrow(root, [Point(x, y), Point(x + 36, y)], pen)
        add_text(root, pen.meaning, Point(x + 42, y), 11)
        x += 62 + text_width(pen.meaning, 11)
    for meaning, protected in (("protected", True), ("not protected", False)):
        _frame(root, Point(x + 11, y), Size(22, 14), protected)
        add_text(root, meaning, Point(x + 28, y), 11)
        x += 48 + text_width(meaning, 11)
    return max(x, text_width(title, 18))


def _notes(violations: Sequence[Link]) -> list[str]:
    notes = [
        cut(f"{short(link.client)} \u2192 {short(link.server)}: {detail}", 130)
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
    group = add(parent, "g", data_client=link.client, data_server=link.server)
    group.set("class", f"flowtap-link flowtap-{link.standing}")
    if faint and link.standing == Standing.LEGITIMATE:
        group.set("opacity", "0.55")
    lines = [f"{link.client} \u2192 {link.server}: {pen.meaning}", *link.details]
    add(group, "title").text = "\n".join(cut(t, 200) for t in lines[:_TOOLTIP_LINES])
    add_arrow(group, points, pen)
    if label:
        add_label(group, link.label, label, pen)


def _box(
    parent: Element, service: Service, centre: Point, size: Size, offenders: set[str]
) -> None:
    group = add(parent, "g", data_service=service.name)
    group.set("class", "flowtap-service")
    add(group, "title").text = cut(service.name, 255)
    frame = _frame(group, centre, size, service.protected)
    if service.name in offenders:
        frame.attrib |= {
            "stroke": _PENS[Standing.VIOLATION].colour,
            "stroke-width": "2.4",
        }
    add_text(group, short(service.name), centre, 13, text_anchor="middle")


def _frame(parent: Element, centre: Point, size: Size, protected: bool) -> Element:
    return add(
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
