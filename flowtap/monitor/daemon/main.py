"""``flowtap-monitor``: be the keeper, or a daemon that the keeper has started."""

import sys

from flowtap.monitor.daemon import keeper


def main() -> int:
    if line := keeper.Line.inherited():
        # Only here, so that the keeper stays small.
        from flowtap.monitor.daemon import serve

        return serve.run(sys.argv[1:], line)
    return keeper.keep(sys.argv)
