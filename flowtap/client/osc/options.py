"""The options that several commands share."""

import argparse
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from flowtap.client.osc import times
from flowtap.model.contract import TERMS, Action, Delivery, Direction, FailureMode

# Each is the `dest` of an option and the name of an attribute.
_ATTRIBUTES = (
    "name",
    "description",
    *(name for name, term in TERMS.items() if term.kind is not tuple),
    "owner",
    "admin_state_up",
    "status",
)


# For `add_clearing`: an option's attribute, its empty value, and the help.
Clearing = Mapping[str, tuple[str, Any, str]]
LABELS: Clearing = {
    "--name": ("name", "", "Clear the name"),
    "--description": ("description", "", "Clear the description"),
}


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Only those that were given, so that the server's defaults apply."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def attributes(args: argparse.Namespace) -> dict[str, Any]:
    """Those of a contract that were given."""
    return given(args, _ATTRIBUTES) | (getattr(args, "expires", None) or {})


def flag(attribute: str) -> str:
    return "--" + attribute.replace("_", "-")


def add_subject(parser: argparse.ArgumentParser, noun: str) -> None:
    parser.add_argument(noun, metavar=f"<{noun}>", help=f"The {noun} (name or ID)")


def add_name(parser: argparse.ArgumentParser, noun: str, *, creating: bool) -> None:
    if creating:
        parser.add_argument(
            "name", metavar="<name>", nargs="?", help=f"Name of the {noun}"
        )
    else:
        parser.add_argument("--name", metavar="<name>", help=f"New name of the {noun}")


def add_description(parser: argparse.ArgumentParser, noun: str) -> None:
    parser.add_argument(
        "--description", metavar="<description>", help=f"Description of the {noun}"
    )


def add_filters(
    parser: argparse.ArgumentParser, *, named: bool = True, **choices: Any
) -> None:
    """By name, by project, and by each of these enumerations."""
    if named:
        parser.add_argument("--name", metavar="<name>", help="Only those of this name")
    add_project(parser, "Only those of this project")
    for name, values in choices.items():
        text = f"Only those with this {name.replace('_', ' ')}"
        add_choice(parser, flag(name), values, text)


def add_clearing(parser: argparse.ArgumentParser, clearing: Clearing) -> None:
    """The options leave pairs of an attribute and its empty value in ``cleared``."""
    for option, (attribute, empty, text) in clearing.items():
        parser.add_argument(
            option,
            dest="cleared",
            action="append_const",
            const=(attribute, empty),
            default=[],
            help=text,
        )


def add_choice(
    parser: argparse.ArgumentParser, option: str, choices: Any, text: str
) -> None:
    names = {str(choice).lower(): str(choice) for choice in choices}
    parser.add_argument(
        option,
        choices=list(names.values()),
        type=lambda word: names.get(word.lower(), word),
        help=text,
    )


def add_switch(
    parser: argparse.ArgumentParser,
    dest: str,
    on: tuple[str, str],
    off: tuple[str, str],
) -> None:
    group = parser.add_mutually_exclusive_group()
    for (option, text), value in ((on, True), (off, False)):
        group.add_argument(
            option, dest=dest, action="store_const", const=value, help=text
        )


def add_terms(parser: argparse.ArgumentParser, *, creating: bool) -> None:
    def default(value: str) -> str:
        return f" (default: {value})" if creating else ""

    add_description(parser, "contract")
    parser.add_argument(
        "--expires",
        metavar="<time>",
        type=times.expiry,
        help="Delete the contract after a span (15m, 2h, 7d) or at an ISO time, in UTC "
        "unless it has a zone",
    )
    parser.add_argument(
        "--flow",
        metavar="<filter>",
        help="The frames to take, as in 'tcp; tp_dst = 80'" + default("every frame"),
    )
    parser.add_argument(
        "--exclude",
        metavar="<filter>",
        action="append",
        default=[],
        help="Frames to leave alone (repeat option to add several filters)",
    )
    add_choice(
        parser,
        "--action",
        Action,
        "Send the destination a copy, or the frame itself, which goes on only if "
        "it is handed back, or have the switch enforce the rules, or have the edge "
        "block the filter's sources"
        + default("forward; redirect for an inline monitor"),
    )
    add_choice(parser, "--direction", Direction, "As the VM sees it" + default("both"))
    add_switch(
        parser,
        "replies",
        ("--replies", "Also take the replies to the flow" + default("on")),
        ("--no-replies", "Take the flow only as it is written"),
    )
    add_choice(
        parser,
        "--delivery",
        Delivery,
        "The form in which frames reach the destination"
        + default("plain; vlan for a redirect"),
    )
    parser.add_argument(
        "--order",
        metavar="<order>",
        type=int,
        help="Place in the port's chain, from 1, nearest the VM, to 999"
        + default("100"),
    )
    add_choice(
        parser,
        "--failure-mode",
        FailureMode,
        "Whether a redirect drops or passes frames while its destination is unusable"
        + default("closed"),
    )
    add_switch(
        parser,
        "offload",
        (
            "--offload",
            "Have the switch enforce the connection rules, and redirect only the "
            "connections whose requests are read",
        ),
        ("--no-offload", "Leave all rules to the monitor" + " (default)" * creating),
    )
    parser.add_argument(
        "--snaplen",
        metavar="<bytes>",
        type=int,
        help="Cut each copy to this length (forward only)",
    )
    parser.add_argument(
        "--max-kbps",
        metavar="<kbps>",
        type=int,
        help="Limit the rate of the copies, in kbit/s (forward only)",
    )
    add_switch(
        parser,
        "admin_state_up",
        ("--enable", "Enable the contract" + default("enabled")),
        ("--disable", "Disable the contract"),
    )


def add_provider(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--provider",
        action="store_const",
        const=True,
        help="Watch any project's port, hidden from that project (admin only)",
    )


def add_project(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--project", metavar="<project>", help=f"{text} (name or ID)")
    parser.add_argument(
        "--project-domain",
        metavar="<project-domain>",
        help="Domain of the project, if its name is not unique (name or ID)",
    )


def add_wait(
    parser: argparse.ArgumentParser, text: str = "Wait until the change is in force"
) -> None:
    parser.add_argument("--wait", action="store_true", help=text)
    add_timeout(parser, "How long --wait waits")


def add_timeout(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument(
        "--wait-timeout",
        metavar="<seconds>",
        type=_seconds,
        default=60,
        help=f"{text} (default: 60)",
    )


def positive(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds
