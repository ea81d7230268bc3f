"""The monitors that a policy can see, and what each demands of its contracts."""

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


def of(facts: Facts) -> dict[str, Monitor]:
    settings = {
        row[0]: tuple(map(str, row[1:]))
        for row in facts.get(schema.MONITOR_SETTINGS, ())
    }
    return {
        str(id_): Monitor(
            str(id_), str(name), str(project), shared == "True", *settings.get(id_, ())
        )
        for id_, name, project, shared in facts.get(schema.MONITORS, ())
    }
