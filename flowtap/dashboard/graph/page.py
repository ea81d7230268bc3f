"""Turn a graph into what its page shows: the picture, the legend and the tables."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from django.utils.safestring import mark_safe

from flowtap.dashboard import markup
from flowtap.dashboard.graph import picture, words
from flowtap.dashboard.graph.directory import Key
from flowtap.dashboard.graph.model import Arrow, Graph, Kind, Service
from ftc.drawing.picture import Caption


def context(
    graph: Graph,
    names: Mapping[Key, str],
    focus_url: Callable[[Key], str],
    alerts_url: Callable[[Arrow], str],
) -> dict[str, Any]:
    def of_service(service: Service) -> Caption:
        name = names[service.key]
        heading = f"{name}: {words.state(service)}"
        lines = [heading, *words.members(service), *words.traits(service)]
        return Caption(name, lines, focus_url(service.key))

    def of_arrow(arrow: Arrow) -> Caption:
        ends = f"{names[arrow.client]} \u2192 {names[arrow.server]}"
        lines = [
            f"{ends}: {words.KINDS[arrow.kind]}",
            words.channels(arrow, 8),
            words.times(arrow),
            *words.reasons(arrow),
        ]
        url = alerts_url(arrow) if arrow.alerts else None
        return Caption(words.label(arrow), list(filter(None, lines)), url)

    def end(key: Key) -> dict[str, str]:
        return {"key": str(key), "name": names[key], "url": focus_url(key)}

    drawn = picture.svg(graph, of_service, of_arrow) if picture.fits(graph) else ""
    coverages = Counter(service.coverage for service in graph.services.values())
    kinds = Counter(arrow.kind for arrow in graph.arrows)
    worst_first = [Kind.BLOCKED, Kind.AUDITED, Kind.SEEN, Kind.UNANSWERED, Kind.ALLOWED]
    return {
        # ElementTree has escaped all text in these.
        "picture": mark_safe(drawn),
        "service_legend": [
            (
                mark_safe(picture.box_sample(each)),
                text,
                coverages[each],
                each or "addresses",
            )
            for each, text in words.COVERAGES.items()
        ],
        "arrow_legend": [
            (mark_safe(picture.arrow_sample(each)), text, kinds[each], each)
            for each, text in words.KINDS.items()
        ],
        "services": [
            end(key)
            | {
                "coverage": words.state(service),
                "traits": words.traits(service),
                "members": words.members(service),
                # All of them, for the search.
                "labels": "\n".join(
                    [*(m.label for m in service.members), *service.pods, *service.hosts]
                ),
            }
            for key, service in graph.services.items()
        ],
        "arrows": [
            {
                "client": end(arrow.client),
                "server": end(arrow.server),
                "kind": words.KINDS[arrow.kind],
                "channels": words.channels(arrow, 8),
                "times": words.times(arrow),
                "last_seen": markup.moment(arrow.last_seen),
                "reasons": words.reasons(arrow),
                "url": alerts_url(arrow) if arrow.alerts else None,
            }
            for arrow in sorted(graph.arrows, key=lambda a: worst_first.index(a.kind))
        ],
    }
