"""What the shop's staff and customers do, from a browser's VM."""

import re
import secrets
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

import requests
from websockets import WebSocketException
from websockets.sync import client as websocket

from flowtap.lab import processes
from flowtap.lab.app.deployment import ADMIN, App
from flowtap.lab.errors import LabError

_PRODUCTS = "/admin/shop/product/"
_LINKED = re.compile(r'(?:href|src)="(/static/[^"]+)"|url\(["\']?([^"\')]+)')


class Browser:
    """Keeps cookies, and fetches each static file that a page names once."""

    def __init__(self, app: App) -> None:
        self._vm = app.vms["customers"]
        self._site = f"https://{app.addresses['front']}"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(app.identity.path)
        self._tls = app.identity.client()
        self.files: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def get(self, path: str, expected: str = "") -> requests.Response:
        return self._ask("GET", path, expected)

    def listen(self, path: str) -> str:
        """The first message of a WebSocket."""
        url = urljoin(self._site, path).replace("https", "wss", 1)
        try:
            with (
                self._vm.network(),
                websocket.connect(url, ssl=self._tls, proxy=None) as socket,
            ):
                return str(socket.recv(processes.patience()))
        except (OSError, WebSocketException) as error:
            raise LabError(f"the WebSocket {path} failed: {error}") from None

    def post(self, path: str, expected: str, **form: object) -> requests.Response:
        form["csrfmiddlewaretoken"] = self._session.cookies["csrftoken"]
        return self._ask("POST", path, expected, data=form)

    def _ask(
        self, method: str, path: str, expected: str, **body: Any
    ) -> requests.Response:
        url = urljoin(self._site, path)
        try:
            with self._vm.network():
                answer = self._session.request(method, url, timeout=60, **body)
            answer.raise_for_status()
        except requests.RequestException as error:
            raise LabError(f"{method} {path} failed: {error}") from None
        if expected not in answer.text:
            raise LabError(f"the answer to {method} {path} lacks {expected!r}")
        if not answer.url.endswith((".js", ".svg")):
            for found in _LINKED.finditer(answer.text):
                if (
                    file := urljoin(answer.url, found[1] or found[2])
                ) not in self.files:
                    self.files.add(file)
                    self.get(file)
        return answer


def run(app: App) -> Iterator[str]:
    """Tell of each journey that has passed. Each run has new names and ids."""
    staff, customer = Browser(app), Browser(app)
    colour = secrets.token_hex(2)
    slugs = [f"{colour}x-{thing}" for thing in ("mug", "teapot", "saucer")]
    try:
        staff.get("/admin/", "Log in")
        login = {"username": ADMIN, "password": app.password, "next": "/admin/"}
        staff.post("/admin/login/?next=/admin/", "Site administration", **login)
        staff.get("/admin/auth/user/", "1 user")
        yield "The admin logs in, and lists the users"

        for slug in slugs:
            staff.get(f"{_PRODUCTS}add/", "Add product")
            product = {"name": f"Bob's {slug}", "slug": slug, "stock": 5}
            staff.post(f"{_PRODUCTS}add/", "was added successfully", **product)
        staff.get(f"{_PRODUCTS}?q={colour}x", slugs[2])
        staff.get("/admin/jsi18n/")
        yield "She adds three products, and searches for them"

        customer.get("/", slugs[0])
        ids = [customer.get(f"/products/{slug}/").json()["id"] for slug in slugs]
        customer.get(f"/products/{slugs[0]}/", '"cents": 950')
        yield "A customer browses them, with prices by gRPC and then from the cache"

        page = f"{_PRODUCTS}{ids[0]}/"
        staff.get(f"{page}change/", "Change product")
        product = {"name": "Caf\xe9 mug", "slug": slugs[0], "stock": 9}
        staff.post(f"{page}change/", "was changed successfully", **product)
        staff.get(f"{page}history/", "Changed Name and Stock")
        yield "The admin edits one, and reads its history"

        order = customer.post("/orders/", "shipped", product=slugs[0]).url
        customer.listen(urlsplit(order).path.replace("/orders/", "/live/orders/"))
        customer.get(order, '"shipped": true')
        customer.get(f"/products/{slugs[0]}/", '"stock": 8')
        staff.get("/admin/shop/order/", "Caf\xe9 mug")
        yield "The customer orders it, and hears by a WebSocket that it is shipped"

        staff.get(f"{page}delete/", "Are you sure")
        staff.post(f"{page}delete/", "was deleted successfully", post="yes")
        chosen = {"action": "delete_selected", "_selected_action": ids[1:]}
        staff.post(_PRODUCTS, "Successfully deleted 2", post="yes", **chosen)
        staff.post("/admin/logout/", "Logged out")
        yield "The admin deletes the products and the order, and logs out"
        yield f"Her browser has loaded {len(staff.files)} static files"
    finally:
        staff.close()
        customer.close()
