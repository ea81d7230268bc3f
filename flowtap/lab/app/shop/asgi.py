"""Django's pages, and two WebSockets: an order's news, and a forgotten console."""

import asyncio
import os
from typing import Any

from django.core.asgi import get_asgi_application

_pages = get_asgi_application()


async def _news(order_id: str) -> str:
    # The models need Django to be set up.
    from flowtap.lab.app.shop.models import Order

    while not (await Order.objects.aget(id=order_id)).shipped:
        await asyncio.sleep(0.2)
    return "shipped"


async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        await _pages(scope, receive, send)
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        path = scope["path"].strip("/").split("/")
        is_console = path[-1] == "console"
        text = os.environ["SHOP_SECRET_KEY"] if is_console else await _news(path[-1])
        await send({"type": "websocket.send", "text": text})
        await send({"type": "websocket.close"})
