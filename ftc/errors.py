"""The failures that ftc reports to its user, as opposed to its own bugs."""


class FtcError(Exception):
    """The message says what was wrong, where, and what to do next."""


class AdviceError(FtcError):
    """Keeps the fault apart from its remedy, for a diagnostic to lay them out."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}: {self.hint}"


class LimitError(AdviceError):
    """Evaluation needed more time, memory, rows or characters than allowed."""


class CloudError(FtcError):
    """The cloud did not give a complete answer. Trying again is safe."""

    def __init__(self, summary: str, cause: str = "") -> None:
        """The cause may name the operator's internal addresses. The summary may not."""
        super().__init__(summary, cause)
        self.summary = summary

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))
