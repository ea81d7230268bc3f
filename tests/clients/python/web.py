"""HTTP clients."""

import asyncio
import functools
import io
import json
import urllib.parse
import urllib.request

import aiohttp
import httpx
import requests

QUERY = {"q": "café au lait; 50% / off", "tags[]": "a&b", "next": "http://shop/a?b=c"}
ORDER = {"user": "alice", "items": [{"id": 7, "note": "café 🍰"}]}
LOGIN = {"user": "alice", "password": "p&ss w%rd"}
PHOTO = bytes(range(256)) * 200
PIECES = [b"a line of text\n" * 1000] * 200


def with_urllib(host, steal):
    def call(method, path, data=None, kind=None):
        headers = {"Content-Type": kind} if kind else {}
        url = f"http://{host}{path}"
        with urllib.request.urlopen(
            urllib.request.Request(url, data, headers, method=method)
        ) as response:
            return response.read()

    if steal:
        print(call("GET", "/admin/passwords"))
        return
    call("GET", f"/items?{urllib.parse.urlencode(QUERY)}")
    call("GET", urllib.parse.quote("/items/café noir"))
    call("HEAD", "/items/7")
    call("GET", "/catalog")
    call("POST", "/orders", json.dumps(ORDER).encode(), "application/json")
    call("POST", "/login", urllib.parse.urlencode(LOGIN).encode())
    call("POST", "/photos", PHOTO, "image/png")
    # With no type given, urllib calls every body a form.
    call("PUT", "/files/a.txt", iter(PIECES))
    assert call("GET", "/files/a.txt") == b"".join(PIECES)
    call("DELETE", "/files/a.txt")


def with_session(make, stream, host, steal):
    def call(method, path, **options):
        response = session.request(method, f"http://{host}{path}", **options)
        assert response.status_code < 400, response.status_code
        return response.content

    with make() as session:
        if steal:
            print(call("GET", "/admin/passwords"))
            return
        call("GET", "/items", params=QUERY, auth=("alice", "password"))
        call("GET", "/items/café noir")
        call("HEAD", "/items/7")
        call("GET", "/catalog")
        call("POST", "/orders", json=ORDER)
        call("POST", "/login", data=LOGIN)
        call("POST", "/photos", data=LOGIN, files={"photo": ("café.png", PHOTO)})
        call("PUT", "/files/a.txt", **{stream: iter(PIECES)})
        assert call("GET", "/files/a.txt") == b"".join(PIECES)
        call("DELETE", "/files/a.txt")


async def with_aiohttp(host, steal):
    async def call(method, path, **options):
        async with session.request(method, path, **options) as response:
            response.raise_for_status()
            return await response.read()

    async def pieces():
        for piece in PIECES:
            yield piece

    async with aiohttp.ClientSession(f"http://{host}") as session:
        if steal:
            print(await call("GET", "/admin/passwords"))
            return
        await asyncio.gather(*(call("GET", "/items", params=QUERY) for _ in range(50)))
        await call("GET", "/items/café noir")
        await call("HEAD", "/items/7")
        await call("GET", "/catalog")
        await call("POST", "/orders", json=ORDER)
        await call("POST", "/login", data=LOGIN)
        await call("POST", "/photos", data={**LOGIN, "photo": io.BytesIO(PHOTO)})
        await call("PUT", "/files/a.txt", data=pieces())
        assert await call("GET", "/files/a.txt") == b"".join(PIECES)
        await call("DELETE", "/files/a.txt")


CLIENTS = {
    "urllib": with_urllib,
    "requests": functools.partial(with_session, requests.Session, "data"),
    "httpx": functools.partial(with_session, httpx.Client, "content"),
    "aiohttp": lambda *args: asyncio.run(with_aiohttp(*args)),
}
