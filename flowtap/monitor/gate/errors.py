"""What ends a connection, and what ends the gate."""


class Unanalysable(Exception):
    """Traffic that its receiver might read differently than the gate does."""


class Stray(Unanalysable):
    """One such frame, which anyone could have sent. Its connection goes on."""


class Premature(Exception):
    """A segment for which there is no room yet. Its sender will repeat it."""


class GateError(Exception):
    """The gate cannot go on."""
