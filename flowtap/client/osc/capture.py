"""``openstack flowtap capture``."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

from osc_lib.exceptions import CommandError

from flowtap.client.calls.captures import Capture as Running
from flowtap.client.osc import base, options, times
from flowtap.client.osc.lookup import find_port
from flowtap.model.alert import printable
from flowtap.model.contract import Direction


class Capture(base.Command):
    """Stream a port's frames as pcapng, for tcpdump or Wireshark."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "port",
            metavar="<port>",
            help="The port (name, ID or address), or a server that has one port",
        )
        parser.add_argument(
            "--flow",
            metavar="<filter>",
            default="",
            help="The frames to take, with their replies (default: every frame)",
        )
        options.add_choice(parser, "--direction", Direction, "As the VM sees it")
        parser.add_argument(
            "--duration",
            metavar="<time>",
            type=times.span,
            default=60,
            help="End after so many seconds, or a time such as 5m (default: 60)",
        )
        parser.add_argument(
            "--count",
            metavar="<n>",
            type=options.positive,
            help="End after so many frames",
        )
        options.add_provider(parser)
        parser.add_argument(
            "-w",
            "--write",
            metavar="<file>",
            required=True,
            help="The file to write; - is standard output",
        )

    def take_action(self, args: argparse.Namespace) -> None:
        if args.write == "-" and sys.stdout.isatty():
            raise CommandError("pcapng is binary; add '| tcpdump -r -', or give a file")
        client = self.client
        own = None if args.provider else client.connection.current_project_id
        port = find_port(client, args.port, own)
        attrs = options.given(args, ("direction", "provider"))
        # So that the contract is deleted, as after Ctrl-C.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            client.capture(
                port, args.flow, args.duration, args.count, **attrs
            ) as capture,
            _opened(args.write) as file,
            base.waiting(f"The capture at {printable(args.port)} has failed:"),
        ):
            try:
                self._copy(capture, file, args.port)
            except KeyboardInterrupt:
                pass
            except BrokenPipeError:
                # The reader has had enough. Python would try the rest again at its end.
                os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
            finally:
                full = "; it has reached the cloud's limit on size" * capture.is_full
                self._say(f"{_progress(capture)}{full}\n" * capture.is_active)

    def _copy(self, capture: Running, file: BinaryIO, name: str) -> None:
        # On a terminal that a reader of the frames writes to, no line can be rewritten.
        is_live = self.app.stderr.isatty() and file is not sys.stdout.buffer
        due = 0.0
        for data in capture:
            file.write(data)
            file.flush()
            if capture.is_active and time.monotonic() > due:
                progress = _progress(capture) + ("\r" if is_live else "\n")
                self._say(progress if due else f"Capturing at {printable(name)}\n")
                due = time.monotonic() + (1 if is_live else 5)

    def _say(self, text: str) -> None:
        print(text, end="", file=self.app.stderr, flush=True)


def _progress(capture: Running) -> str:
    return f"{capture.frames:,} frames captured, {capture.dropped:,} dropped"


@contextlib.contextmanager
def _opened(name: str) -> Iterator[BinaryIO]:
    if name == "-":
        yield sys.stdout.buffer
        return
    try:
        # Frames hold passwords.
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except OSError as error:
        raise CommandError(f"Cannot write {name}: {error.strerror}") from None
    with open(descriptor, "wb") as file:
        yield file
