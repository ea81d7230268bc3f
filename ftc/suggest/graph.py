"""Draw services and their links as an SVG file, with a title and a key.

The drawing holds no script, style sheet or link, and all text in it is escaped,
so a page may include it as it is. Its elements have ``flowtap-*`` classes and
``data-*`` attributes, by which a page can style them or react to them.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ftc.drawing.layout import Point, Size
from ftc.drawing.picture import RED, Arrow, Box, Caption, Look, Picture, add_sample
from ftc.drawing.strokes import Pen, add, add_arrow, add_text, cut, short, text_width
from ftc.language.values import printable

_LISTED_VIOLATIONS = 40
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
    Standing.VIOLATION: Pen(RED, 2.6, "none", "seen, not allowed"),
}
# By whether the service is protected.
_LOOKS = {
    True: Look("#e3eefa", "#35597d"),
    False: Look("white", "#7b8794", is_round=True),
}


def svg(graph: Graph) -> str:
    """One ``<svg>`` element. A link's ends need not be among the services."""
    # Violations go last: they are drawn on top, and are what points backward.
    links = sorted(graph.links, key=lambda link: list(_PENS).index(link.standing))
    protected = {name: False for link in links for name in (link.client, link.server)}
    protected |= {service.name: service.protected for service in graph.services}
    boxes = {name: _box(name, is_protected) for name, is_protected in protected.items()}
    picture = Picture(boxes, [_arrow(link) for link in links])

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    add(root, "title").text = printable(graph.title)
    add(root, "rect", width="100%", height="100%", fill="white")
    key_width = _key(root, graph.title, {link.standing for link in links})
    top = _MARGIN + 4 * _LINE
    size = picture.paint(add(root, "g", transform=f"translate({_MARGIN} {top})"))

    y = top + size.height + _LINE
    notes = _notes([link for link in links if link.standing == Standing.VIOLATION])
    for note in notes:
        y += _LINE
        add_text(root, note, Point(_MARGIN, y), 12, fill=RED)
    widths = (size.width, key_width, *(text_width(note, 12) for note in notes))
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


def _box(name: str, is_protected: bool) -> Box:
    caption = Caption(name, [name], None, "flowtap-service", {"service": name})
    return Box(caption, _LOOKS[is_protected])


def _arrow(link: Link) -> Arrow:
    pen, classes = _PENS[link.standing], f"flowtap-link flowtap-{link.standing}"
    tooltip = [f"{link.client} \u2192 {link.server}: {pen.meaning}", *link.details]
    ends = {"client": link.client, "server": link.server}
    caption = Caption(link.label, tooltip, None, classes, ends)
    return Arrow(link.client, link.server, caption, pen)


def _key(root: Element, title: str, used: set[Standing]) -> float:
    title = cut(title, 100)
    add_text(root, title, Point(_MARGIN, _MARGIN + 6), 16, font_weight="bold")
    x, y = float(_MARGIN), _MARGIN + 1.8 * _LINE
    for pen in (pen for standing, pen in _PENS.items() if standing in used):
        add_arrow(root, [Point(x, y), Point(x + 36, y)], pen)
        add_text(root, pen.meaning, Point(x + 42, y), 11)
        x += 62 + text_width(pen.meaning, 11)
    for meaning, protected in (("protected", True), ("not protected", False)):
        add_sample(root, _LOOKS[protected], Point(x + 11, y), Size(22, 14))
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
