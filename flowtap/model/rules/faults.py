"""Say what is wrong with rules, and where."""

from typing import NoReturn

from flowtap.model.rules.types import RulesError


def fail(where: str, problem: str) -> NoReturn:
    raise RulesError(f"{where} {problem}")


def quoted(value: object) -> str:
    return "missing" if value is None else ascii(value)[:80]
