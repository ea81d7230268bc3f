"""What ends a connection, and what ends the gate."""


class Unanalysable(Exception):
    """Traffic that its receiver might read differently than the gate does."""


class Stray(Unanalysable):
    """One such frame, which anyone could have sent. Its connection goes on."""


class GateError(Exception):
    """The gate cannot go on."""
