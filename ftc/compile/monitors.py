"""The monitors that a policy can see, and what each demands of its contracts."""

from collections import defaultdict
from dataclasses import dataclass

from ftc.engine.evaluation import Facts
from ftc.language import schema


@dataclass(frozen=True)
class Monitor:
    """Enumerations are plain strings, and None where the facts do not tell."""

    id: str
    name: str
    project_id: str
    shared: bool
    mode: str | None = None
    delivery: str | None = None
    selection: str | None = None
    # Of its ablest member. Empty if it has no member yet.
    capabilities: frozenset[str] = frozenset()


def of(facts: Facts) -> dict[str, Monitor]:
    settings = {
        row[0]: tuple(map(str, row[1:]))
        for row in facts.get(schema.MONITOR_SETTINGS, ())
    }
    capabilities = defaultdict(set)
    for id_, capability in facts.get(schema.MONITOR_CAPABILITIES, ()):
        capabilities[id_].add(str(capability))
    found = {}
    for id_, name, project, shared in facts.get(schema.MONITORS, ()):
        mode, delivery, selection = settings.get(id_, (None, None, None))
        found[str(id_)] = Monitor(
            *(str(id_), str(name), str(project), shared == "True"),
            *(mode, delivery, selection, frozenset(capabilities[id_])),
        )
    return found
