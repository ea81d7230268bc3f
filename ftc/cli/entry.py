"""Run a command, and turn its failure into a message and an exit status."""

import io
import os
import sys
from collections.abc import Sequence

from ftc.cli import arguments, render
from ftc.cli.status import Exit
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = arguments.parse(list(sys.argv[1:] if argv is None else argv))
        status = options.run(options)
        sys.stdout.flush()
        return int(status)
    except PolicyError as error:
        render.diagnostics(error.diagnostics)
    except FtcError as error:
        render.note(f"error: {error}")
    except KeyboardInterrupt:
        render.note("interrupted; it is safe to run the command again")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # Python would otherwise complain when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return Exit.ERROR
