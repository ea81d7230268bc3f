"""Read the times and spans of time on a command line."""

import argparse
import contextlib
import datetime
import re

from dateutil.parser import isoparse

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def span(text: str) -> int:
    """In seconds."""
    if not (seconds := _seconds(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no time such as 30, 15m, 2h or 7d"
        )
    return seconds


def past(text: str) -> str:
    seconds = None if text.isdigit() else _seconds(text)
    if seconds is not None:
        with contextlib.suppress(OverflowError):
            ago = datetime.timedelta(seconds=seconds)
            return (datetime.datetime.now(datetime.UTC) - ago).isoformat()
    return _moment(text, "an age")


def expiry(text: str) -> dict[str, int | str]:
    """A span goes to the server as it is, since this machine's clock may be wrong."""
    seconds = _seconds(text)
    return (
        {"expires_in": seconds} if seconds else {"expires_at": _moment(text, "a span")}
    )


def add_since(parser: argparse.ArgumentParser, dest: str = "seen_since") -> None:
    parser.add_argument(
        "--since",
        dest=dest,
        metavar="<time>",
        type=past,
        help="Only those seen since: an age (15m, 2h, 7d) or an ISO time, in UTC "
        "unless it has a zone",
    )


def _seconds(text: str) -> int | None:
    """A long number with no unit is a date."""
    found = re.fullmatch("([0-9]{1,12}) ?([smhd]?)", text.strip())
    if not found or (len(found[1]) > 5 and not found[2]):
        return None
    return int(found[1]) * _UNITS[found[2]]


def _moment(text: str, other: str) -> str:
    try:
        return isoparse(text).isoformat()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither {other} such as 15m, 2h or 7d, nor a time such as "
            "2027-01-31T08:00"
        ) from None
