"""Draw the service graph as SVG, for a page to include as it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from flowtap.dashboard.graph.coverage import Coverage
from flowtap.dashboard.graph.directory import Key
from flowtap.dashboard.graph.model import Arrow, Graph, Kind, Service
from ftc.drawing import layout, strokes
from ftc.drawing.layout import Point, Size
from ftc.drawing.strokes import Pen, add

# Beyond these, the layout takes seconds and the result tells nothing.
MOST_SERVICES = 300
MOST_ARROWS = 1200
# With more arrows than this, labels would hide the lines; tooltips remain.
_LABELLED_ARROWS = 30
_TOOLTIP_LINES = 12
_MARGIN = 22
_HEIGHT = 28
_GAP = 12
_LEAST_ROW = 760
_RED = "#d11a2a"


class Caption(NamedTuple):
    """What a box or an arrow says, and where a click on it leads."""

    text: str
    tooltip: Sequence[str]
    url: str | None = None


class _Look(NamedTuple):
    sign: str
    fill: str
    stroke: str
    ink: str = "#1f2933"
    dashes: str = "none"


# Signs, widths and dashes differ too, so that nothing relies on colour.
_LOOKS = {
    Coverage.REDIRECTED: _Look("\u25a0", "#2b5d8c", "#1d4264", "white"),
    Coverage.COPIED: _Look("\u25cf", "#cfe3f7", "#2b5d8c"),
    Coverage.PARTLY: _Look("\u25d0", "#f1f7fd", "#2b5d8c"),
    Coverage.INACTIVE: _Look("\u25b2", "#ffd98a", "#9a6200"),
    Coverage.UNWATCHED: _Look("\u25cb", "white", "#52606d", dashes="4 3"),
    None: _Look("", "#eceff1", "#9aa5b1"),
}
_PENS = {
    Kind.SEEN: Pen("#47698c", 1.3, "none"),
    Kind.ALLOWED: Pen("#9a6a12", 1.2, "6 4"),
    Kind.UNANSWERED: Pen("#6b7280", 1.4, "1.5 3.5"),
    Kind.AUDITED: Pen(_RED, 2.4, "7 4"),
    Kind.BLOCKED: Pen(_RED, 2.8, "none"),
}


def fits(graph: Graph) -> bool:
    return len(graph.services) <= MOST_SERVICES and len(graph.arrows) <= MOST_ARROWS


def svg(
    graph: Graph,
    of_service: Callable[[Service], Caption],
    of_arrow: Callable[[Arrow], Caption],
) -> str:
    """Screen readers are left to the page's tables."""
    captions = {key: of_service(service) for key, service in graph.services.items()}
    sizes = {
        key: _size(captions[key].text, service.coverage)
        for key, service in graph.services.items()
    }
    # In a cycle the later arrow points back, and that should be the forbidden one.
    arrows = sorted(graph.arrows, key=lambda arrow: list(Kind).index(arrow.kind))
    said = [of_arrow(arrow) for arrow in arrows]
    linked = {key for arrow in arrows for key in (arrow.client, arrow.server)}
    few = len(arrows) <= _LABELLED_ARROWS
    placed = layout.arrange(
        {str(key): size for key, size in sizes.items() if key in linked},
        [
            layout.Arrow(
                str(arrow.client),
                str(arrow.server),
                strokes.label_size(caption.text) if few else None,
                None if few or arrow.kind.is_alert else arrow.kind,
            )
            for arrow, caption in zip(arrows, said, strict=True)
        ],
    )
    centres = {key: placed.centres[str(key)] for key in linked}
    centres |= _shelve({k: s for k, s in sizes.items() if k not in linked}, placed.size)

    right = max((c.x + sizes[key].width / 2 for key, c in centres.items()), default=0)
    bottom = max((c.y + _HEIGHT / 2 for c in centres.values()), default=0)
    root = _root(Size(right, max(bottom, placed.size.height)), _MARGIN)
    root.set("class", "flowtap-graph" + " flowtap-crowded" * (not few))
    for arrow, caption, route in zip(arrows, said, placed.routes, strict=True):
        ends = {"data_client": arrow.client, "data_server": arrow.server}
        group = _group(root, f"flowtap-link flowtap-{arrow.kind}", caption, **ends)
        points = route.points or strokes.loop(
            centres[arrow.client], sizes[arrow.client]
        )
        strokes.add_arrow(group, points, _PENS[arrow.kind])
        if route.label:
            strokes.add_label(group, caption.text, route.label, _PENS[arrow.kind])
    offenders = {arrow.client for arrow in arrows if arrow.kind.is_alert}
    for key, service in graph.services.items():
        classes = f"flowtap-service flowtap-{service.coverage or 'addresses'}"
        group = _group(root, classes, captions[key], data_service=key)
        frame = _box(
            group, captions[key].text, service.coverage, centres[key], sizes[key]
        )
        if key in offenders:
            frame.attrib |= {"stroke": _RED, "stroke-width": "2.6"}
    return _text(root)


def box_sample(coverage: Coverage | None) -> str:
    """For the legend, as is `arrow_sample`."""
    size = Size(28, 18)
    root = _root(size, 1)
    _box(root, "", coverage, Point(14, 9), size)
    return _text(root)


def arrow_sample(kind: Kind) -> str:
    root = _root(Size(38, 12), 1)
    strokes.add_arrow(root, [Point(0, 6), Point(38, 6)], _PENS[kind])
    return _text(root)


def _shelve(sizes: dict[Key, Size], above: Size) -> dict[Key, Point]:
    """Services without arrows go in rows below, not in one long column."""
    centres = {}
    x, y = 0.0, (above.height + 3 * _GAP if above.height else 0) + _HEIGHT / 2
    for key, size in sizes.items():
        if x and x + size.width > max(above.width, _LEAST_ROW):
            x, y = 0.0, y + _HEIGHT + _GAP
        centres[key] = Point(x + size.width / 2, y)
        x += size.width + _GAP
    return centres


def _root(size: Size, margin: int) -> Element:
    width, height = (round(length) + 2 * margin for length in size)
    attributes = {
        "viewBox": f"{-margin} {-margin} {width} {height}",
        "width": str(width),
        "height": str(height),
        "aria-hidden": "true",
    }
    return Element("svg", attributes)


def _group(parent: Element, classes: str, caption: Caption, **data: Key) -> Element:
    link = {"href": caption.url, "tabindex": -1} if caption.url else {}
    group = add(parent, "a" if link else "g", **link, **data)
    group.set("class", classes)
    lines = [strokes.cut(line, 200) for line in caption.tooltip[:_TOOLTIP_LINES]]
    add(group, "title").text = "\n".join(lines)
    return group


def _signed(text: str, coverage: Coverage | None) -> str:
    return f"{_LOOKS[coverage].sign} {strokes.short(text)}".strip()


def _size(text: str, coverage: Coverage | None) -> Size:
    return Size(strokes.text_width(_signed(text, coverage), 13) + 14, _HEIGHT)


def _box(
    parent: Element, text: str, coverage: Coverage | None, centre: Point, size: Size
) -> Element:
    look = _LOOKS[coverage]
    frame = add(
        parent,
        "rect",
        x=centre.x - size.width / 2,
        y=centre.y - size.height / 2,
        width=size.width,
        height=size.height,
        rx=4 if coverage else size.height / 2,
        fill=look.fill,
        stroke=look.stroke,
        stroke_dasharray=look.dashes,
    )
    words = _signed(text, coverage)
    strokes.add_text(parent, words, centre, 13, fill=look.ink, text_anchor="middle")
    return frame


def _text(root: Element) -> str:
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)
