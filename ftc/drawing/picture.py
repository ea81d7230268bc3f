"""The one model of a drawn graph, and its painter.

Elements get the classes and ``data-*`` attributes of their captions, by which a page
can style them or react to them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ftc.drawing import layout, strokes
from ftc.drawing.layout import Point, Size
from ftc.drawing.strokes import INK, Pen, add

RED = "#d11a2a"

# With more arrows than this, labels would hide the lines; tooltips remain.
_LABELLED_ARROWS = 30
_TOOLTIP_LINES = 30
_HEIGHT = 28
_GAP = 12
_LEAST_ROW = 760


@dataclass(frozen=True)
class Caption:
    """What a box or an arrow says, and where a click on it leads."""

    text: str
    tooltip: Sequence[str]
    url: str | None = None
    classes: str = ""
    data: Mapping[str, object] = field(default_factory=dict)


class Look(NamedTuple):
    fill: str
    stroke: str
    #: Stands before the text, so that nothing relies on colour.
    sign: str = ""
    ink: str = INK
    dashes: str = "none"
    is_round: bool = False


class Box(NamedTuple):
    caption: Caption
    look: Look


class Arrow(NamedTuple):
    tail: str
    head: str
    caption: Caption
    pen: Pen

    @property
    def is_alarm(self) -> bool:
        return self.pen.colour == RED


@dataclass(frozen=True)
class Picture:
    boxes: Mapping[str, Box]
    #: The later lie on top. In a cycle, the later is the one that points back.
    arrows: Sequence[Arrow]

    @property
    def is_crowded(self) -> bool:
        return len(self.arrows) > _LABELLED_ARROWS

    def paint(self, parent: Element) -> Size:
        """Add it to the element, with its top left corner at the origin."""
        sizes = {
            key: Size(strokes.text_width(_words(box), 13) + 18, _HEIGHT)
            for key, box in self.boxes.items()
        }
        linked = {key for arrow in self.arrows for key in (arrow.tail, arrow.head)}
        placed = layout.arrange(
            {key: size for key, size in sizes.items() if key in linked},
            [self._to_place(arrow) for arrow in self.arrows],
        )
        apart = {key: size for key, size in sizes.items() if key not in linked}
        centres = placed.centres | _shelve(apart, placed.size)

        for arrow, route in zip(self.arrows, placed.routes, strict=True):
            group = _group(parent, arrow.caption)
            loop = strokes.loop(centres[arrow.tail], sizes[arrow.tail])
            strokes.add_arrow(group, route.points or loop, arrow.pen)
            if route.label:
                strokes.add_label(group, arrow.caption.text, route.label, arrow.pen)
            if self.is_crowded and not arrow.is_alarm:
                group.set("opacity", "0.5")
        offenders = {arrow.tail for arrow in self.arrows if arrow.is_alarm}
        for key, box in self.boxes.items():
            frame = add_box(_group(parent, box.caption), box, centres[key], sizes[key])
            if key in offenders:
                frame.attrib |= {"stroke": RED, "stroke-width": "2.6"}

        rights = (centre.x + sizes[key].width / 2 for key, centre in centres.items())
        bottoms = (centre.y + _HEIGHT / 2 for centre in centres.values())
        return Size(max(rights, default=0), max([placed.size.height, *bottoms]))

    def _to_place(self, arrow: Arrow) -> layout.Arrow:
        if self.is_crowded:
            bundle = None if arrow.is_alarm else arrow.pen
            return layout.Arrow(arrow.tail, arrow.head, bundle=bundle)
        text = arrow.caption.text
        label = strokes.label_size(text) if text else None
        return layout.Arrow(arrow.tail, arrow.head, label)


def add_sample(parent: Element, look: Look, centre: Point, size: Size) -> None:
    """A box without a name, for a legend."""
    add_box(parent, Box(Caption("", ()), look), centre, size)


def add_box(parent: Element, box: Box, centre: Point, size: Size) -> Element:
    """Returns its frame."""
    look = box.look
    frame = add(
        parent,
        "rect",
        x=centre.x - size.width / 2,
        y=centre.y - size.height / 2,
        width=size.width,
        height=size.height,
        rx=size.height / 2 if look.is_round else 4,
        fill=look.fill,
        stroke=look.stroke,
        stroke_dasharray=look.dashes,
    )
    style = {"fill": look.ink, "text_anchor": "middle"}
    strokes.add_text(parent, _words(box), centre, 13, **style)
    return frame


def _words(box: Box) -> str:
    return f"{box.look.sign} {strokes.short(box.caption.text)}".strip()


def _shelve(sizes: Mapping[str, Size], above: Size) -> dict[str, Point]:
    """Boxes without arrows go in rows below, not in one long column."""
    centres = {}
    x, y = 0.0, (above.height + 3 * _GAP if above.height else 0) + _HEIGHT / 2
    for key, size in sizes.items():
        if x and x + size.width > max(above.width, _LEAST_ROW):
            x, y = 0.0, y + _HEIGHT + _GAP
        centres[key] = Point(x + size.width / 2, y)
        x += size.width + _GAP
    return centres


def _group(parent: Element, caption: Caption) -> Element:
    link = {"href": caption.url, "tabindex": -1} if caption.url else {}
    data = {f"data_{name}": value for name, value in caption.data.items()}
    group = add(parent, "a" if link else "g", **link, **data)
    group.set("class", caption.classes)
    lines = [strokes.cut(line, 255) for line in caption.tooltip[:_TOOLTIP_LINES]]
    add(group, "title").text = "\n".join(lines)
    return group
