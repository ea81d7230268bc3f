"""Requests that are drawn anew for each run, so that nothing can be tuned to them."""

import json
import random
import re
import urllib.parse
import uuid

from tests.bench.inline import shop

_chance = random.Random()
_WORDS = (
    *("alien", "brazil", "casablanca", "dune", "été", "fargo", "gattaca", "heat"),
    *("ikiru", "jaws", "kes", "laura", "memento", "network", "o'brother", "psycho"),
)
_CLIENTS = (
    {"User-Agent": "curl/8.5.0", "Accept": "*/*"},
    {"User-Agent": "Go-http-client/1.1", "Accept-Encoding": "gzip"},
    {
        "User-Agent": "python-requests/2.32.3",
        "Accept-Encoding": "gzip, deflate",
        "Accept": "*/*",
        "Connection": "keep-alive",
    },
    {
        "accept": "application/json, text/plain, */*",
        "user-agent": "axios/1.7.9",
        "accept-encoding": "gzip, compress, deflate, br",
    },
    {
        "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0",
        "Accept": "application/json",
        "Accept-Language": "en-GB,en;q=0.5",
        "Accept-Encoding": "gzip, deflate, br, zstd",
        "Referer": "http://shop.example/films",
        "Sec-Fetch-Mode": "cors",
    },
)
_PLAIN = [
    route for route in shop.ROUTES if not route.endswith((" /large", " /rentals"))
]
_SELECTS = (
    "SELECT name FROM {t} WHERE id={n}",
    "SELECT * FROM `{t}` WHERE `{t}`.`id` = {n} ORDER BY `{t}`.`id` LIMIT 1",
    "SELECT `{t}`.`id`, `{t}`.`name`, `{t}`.`price`, `{t}`.`created` FROM `{t}`"
    " WHERE `{t}`.`name` = 'name-{n}' LIMIT 21",
    "SELECT {t}.id AS {t}_id, {t}.name AS {t}_name, {t}.price AS {t}_price \n"
    "FROM {t} \nWHERE {t}.id = {n}",
    "select t1_0.id,t1_0.name,t1_0.price from {t} t1_0 where t1_0.id={n}",
    "SELECT 1 AS one FROM {t} WHERE name = 'name-{n}' AND deleted = 0 LIMIT 1",
    "SELECT id, price FROM shop.{t} WHERE id = {n} /*request='{trace}'*/",
)


def _hex(digits):
    return _chance.randbytes(digits // 2).hex()


def _number():
    return _chance.randint(1, shop.ROWS)


def _name():
    return f"{_chance.choice(_WORDS)}{_number()}"


def _text():
    return " ".join(_chance.choices(_WORDS, k=_chance.randint(1, 8)))


def _uuid():
    return str(uuid.UUID(_hex(32), version=4))


_SEGMENTS = {"id": _number, "name": _name, "uuid": _uuid, "file": lambda: _hex(8)}
_PARAMETERS = {"q": _text, "page": _number, "after": _uuid, "user": _name}
_HEADERS = {
    "X-Request-Id": _uuid,
    "traceparent": lambda: f"00-{_hex(32)}-{_hex(16)}-01",
    "Authorization": lambda: f"Bearer {_hex(64)}",
    "Cookie": lambda: f"session={_hex(32)}; theme=dark",
    "X-Forwarded-For": lambda: f"192.0.2.{_chance.randrange(256)}",
}
_FIELDS = {
    "dvd": _number,
    "note": _text,
    "cart": _uuid,
    "price": lambda: _number() / 100,
    "gift": lambda: _chance.choice((True, False, None)),
    "tags": lambda: _text().split(),
    "address": lambda: {"street": _text(), "number": _number()},
}


def _some(makers, most):
    names = _chance.sample(list(makers), _chance.randint(0, most))
    return {name: makers[name]() for name in names}


def http(route=None):
    """One for the route, or for any that nginx answers by itself."""
    method, pattern = (route or _chance.choice(_PLAIN)).split()
    target = re.sub(
        r"{(\w+)}", lambda m: urllib.parse.quote(str(_SEGMENTS[m[1]]())), pattern
    )
    headers = {"Host": "shop.example", **_chance.choice(_CLIENTS), **_some(_HEADERS, 3)}
    body = b""
    if method in ("POST", "PUT", "PATCH"):
        fields = [("user", _name()), *_some(_FIELDS, 6).items()]
        _chance.shuffle(fields)
        commas = _chance.choice(((",", ":"), (", ", ": ")))
        body = json.dumps(dict(fields), separators=commas).encode()
        headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
    elif query := _some(_PARAMETERS, 2):
        target += f"?{urllib.parse.urlencode(query)}"
    lines = (f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()))
    return "\r\n".join((*lines, "", "")).encode() + body


def rental():
    return http("POST /rentals")


def query(text):
    return (len(text) + 1).to_bytes(4, "little") + b"\3" + text.encode()


def select():
    table = _chance.choice(shop.TABLES)
    return query(_chance.choice(_SELECTS).format(t=table, n=_number(), trace=_hex(16)))
