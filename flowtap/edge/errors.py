"""The error that ``flowtap-edge`` reports in one line."""


class EdgeError(Exception):
    pass
