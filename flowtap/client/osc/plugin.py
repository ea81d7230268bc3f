"""What python-openstackclient asks of a plugin. Every command imports this."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowtap.client.api import Client

API_NAME = "flowtap"
API_VERSION_OPTION = "os_flowtap_api_version"
DEFAULT_API_VERSION = "2"
API_VERSIONS = {"2": "flowtap.client.api.Client"}


def make_client(client_manager: Any) -> "Client":
    from flowtap.client.api import Client

    return Client(client_manager.sdk_connection)


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser
