"""The error that ``flowtap-pods`` reports in one line."""


class PodsError(Exception):
    pass
