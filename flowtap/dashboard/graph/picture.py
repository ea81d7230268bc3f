"""Draw the service graph as SVG, for a page to include as it is."""

import dataclasses
from collections.abc import Callable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from flowtap.dashboard.graph.coverage import Coverage
from flowtap.dashboard.graph.model import Arrow, Graph, Kind, Service
from ftc.drawing import picture, strokes
from ftc.drawing.layout import Point, Size
from ftc.drawing.picture import RED, Caption, Look
from ftc.drawing.strokes import Pen

# Beyond these, the layout takes seconds and the result tells nothing.
MOST_SERVICES = 300
MOST_ARROWS = 1200
_MARGIN = 22

# Signs, widths and dashes differ too, so that nothing relies on colour.
_LOOKS = {
    Coverage.REDIRECTED: Look("#2b5d8c", "#1d4264", "\u25a0", "white"),
    Coverage.ISOLATED: Look("#2f6f5e", "#1f4d41", "\u25c6", "white"),
    Coverage.COPIED: Look("#cfe3f7", "#2b5d8c", "\u25cf"),
    Coverage.PARTLY: Look("#f1f7fd", "#2b5d8c", "\u25d0"),
    Coverage.INACTIVE: Look("#ffd98a", "#9a6200", "\u25b2"),
    Coverage.UNWATCHED: Look("white", "#52606d", "\u25cb", dashes="4 3"),
    Coverage.PODS: Look("#e4dcf5", "#553c9a", "\u25a3"),
    None: Look("#eceff1", "#9aa5b1", is_round=True),
}
_PENS = {
    Kind.SEEN: Pen("#47698c", 1.3, "none"),
    Kind.ALLOWED: Pen("#9a6a12", 1.2, "6 4"),
    Kind.UNANSWERED: Pen("#6b7280", 1.4, "1.5 3.5"),
    Kind.AUDITED: Pen(RED, 2.4, "7 4"),
    Kind.BLOCKED: Pen(RED, 2.8, "none"),
}


def fits(graph: Graph) -> bool:
    return len(graph.services) <= MOST_SERVICES and len(graph.arrows) <= MOST_ARROWS


def svg(
    graph: Graph,
    of_service: Callable[[Service], Caption],
    of_arrow: Callable[[Arrow], Caption],
) -> str:
    """Screen readers are left to the page's tables."""
    boxes = {}
    for key, service in graph.services.items():
        classes = f"flowtap-service flowtap-{service.coverage or 'addresses'}"
        caption = _marked(of_service(service), classes, service=key)
        boxes[str(key)] = picture.Box(caption, _LOOKS[service.coverage])
    arrows = []
    # In a cycle the later arrow points back, and that should be the forbidden one.
    for each in sorted(graph.arrows, key=lambda arrow: list(Kind).index(arrow.kind)):
        client, server = str(each.client), str(each.server)
        classes = f"flowtap-link flowtap-{each.kind}"
        caption = _marked(of_arrow(each), classes, client=client, server=server)
        arrows.append(picture.Arrow(client, server, caption, _PENS[each.kind]))
    root = Element("svg", {"class": "flowtap-graph"})
    return _text(root, picture.Picture(boxes, arrows).paint(root), _MARGIN)


def box_sample(coverage: Coverage | None) -> str:
    """For the legend, as is `arrow_sample`."""
    root, size = Element("svg"), Size(28, 18)
    picture.add_sample(root, _LOOKS[coverage], Point(14, 9), size)
    return _text(root, size, 1)


def arrow_sample(kind: Kind) -> str:
    root = Element("svg")
    strokes.add_arrow(root, [Point(0, 6), Point(38, 6)], _PENS[kind])
    return _text(root, Size(38, 12), 1)


def _marked(caption: Caption, classes: str, **data: object) -> Caption:
    return dataclasses.replace(caption, classes=classes, data=data)


def _text(root: Element, size: Size, margin: int) -> str:
    width, height = (round(length) + 2 * margin for length in size)
    root.attrib |= {
        "viewBox": f"{-margin} {-margin} {width} {height}",
        "width": str(width),
        "height": str(height),
        "aria-hidden": "true",
    }
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)
