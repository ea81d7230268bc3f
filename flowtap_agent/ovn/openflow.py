"""Keep os-ken connected to the front bridge, by the socket that ovs-ofctl uses.

The bridge then needs no controller, which would take its fail mode out of force.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from os_ken import cfg as os_ken_cfg
from os_ken.app.ofctl.service import OfctlService
from os_ken.base import app_manager
from os_ken.controller import controller, handler, ofp_event
from os_ken.controller.ofp_handler import OFPHandler
from os_ken.ofproto import ofproto_v1_3

_RETRY_SECONDS = 0.05


class App(app_manager.OSKenApp):
    OFP_VERSIONS = [ofproto_v1_3.OFP_VERSION]
    on_connect: Callable[[], None]

    @handler.set_ev_cls(ofp_event.EventOFPStateChange, handler.MAIN_DISPATCHER)
    def _connected(self, event: Any) -> None:
        self.on_connect()


class _Socket(socket.socket):
    def __init__(self) -> None:
        super().__init__(socket.AF_UNIX)
        self.is_closed = threading.Event()

    def setsockopt(self, *args: Any) -> None:
        """os-ken sets an option of TCP."""

    def close(self) -> None:
        """os-ken calls this as soon as the switch has gone, and lingers on."""
        super().close()
        self.is_closed.set()


def start() -> App:
    os_ken_cfg.CONF(project="os_ken", args=[], default_config_files=[])
    manager = app_manager.AppManager.get_instance()
    apps = [manager.instantiate(kind) for kind in (OFPHandler, OfctlService, App)]
    for app in apps:
        # The handler's own method would listen on a TCP port.
        app_manager.OSKenApp.start(app)
    assert isinstance(apps[-1], App)
    return apps[-1]


def stay_connected(path: Path) -> None:
    while True:
        with contextlib.suppress(OSError), _Socket() as link:
            link.connect(str(path))
            datapath = controller.Datapath(link, (str(path), 0))
            threading.Thread(target=datapath.serve, daemon=True).start()
            link.is_closed.wait()
            # These fail the requests that are under way, and end its sender's thread.
            datapath.close()
            datapath.send(b"", close_socket=True)
        time.sleep(_RETRY_SECONDS)
