"""Calls to the API server: a listing in pages, a watch, and a write."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from ftc.errors import FtcError

_T = TypeVar("_T")
#: An object's namespace and name.
Key = tuple[str, str]

_PAGE = 500
_LISTINGS = 3
_CALL_SECONDS = 30
# The server ends each watch, so a longer silence means that the connection is dead.
_WATCH_SECONDS = range(45, 60)
# The server reads a write as YAML, which refuses or changes these unless escaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class ClusterError(FtcError):
    """``status`` is HTTP's, or None if the server gave no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Kind(Generic[_T]):
    """A collection of objects, and what is kept of each."""

    path: str
    #: The type that an object is decoded as.
    wire: type
    #: None is for an object that is of no interest.
    trim: Callable[[Any], _T | None]
    selectors: Mapping[str, str] = field(default_factory=dict)
    #: Whether a cluster may lack the kind, and so has none of its objects.
    is_optional: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self, data: msgspec.Raw) -> _T | None:
        return self.trim(msgspec.json.decode(data, type=self.wire))


class Change(NamedTuple, Generic[_T]):
    version: str
    #: None for a bookmark, which only moves the version on.
    key: Key | None
    #: None if the object has gone, or is of no interest.
    value: _T | None


class _Place(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    rest: str = msgspec.field(name="continue", default="")


class _Placed(msgspec.Struct):
    metadata: _Place


class _Page(_Placed):
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int
    message: str = ""


class Api:
    """For any thread. Each call raises `ClusterError`.

    With no kubeconfig it uses its pod's service account. lightkube reads a token's
    file again when the token has expired. Its own watch asks for no bookmarks, and
    hides from its caller what was deleted while it was away, so that is not used.
    """

    def __init__(self, kubeconfig: Path | None) -> None:
        source = str(kubeconfig or "the pod's service account")
        try:
            if kubeconfig:
                config = KubeConfig.from_file(kubeconfig).get()
            else:
                config = KubeConfig.from_service_account().get()
            if not (config and config.user):
                raise ConfigError("its context names no user")
            timeout = httpx2.Timeout(_CALL_SECONDS, connect=5)
            parameters = client_adapter.ConnectionParams(timeout=timeout)
            self._http = client_adapter.Client(config, parameters)
        except KeyError as error:
            raise ClusterError(f"cannot use {source}: it lacks {error}") from None
        except yaml.YAMLError:
            # Its words quote the file, which holds keys.
            raise ClusterError(f"cannot use {source}: it is not YAML") from None
        except (AttributeError, TypeError):
            raise ClusterError(f"cannot use {source}: it is no kubeconfig") from None
        except (ConfigError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise ClusterError(f"cannot use {source}: {error}") from None
        self._server = config.cluster.server

    def close(self) -> None:
        self._http.close()

    def list(self, kind: Kind[_T]) -> tuple[dict[Key, _T], str]:
        """All of them at one moment, and the version from which to watch."""
        for _ in range(_LISTINGS - 1):
            try:
                return self._list(kind)
            except ClusterError as error:
                # The moment was forgotten between two pages.
                if error.status != HTTPStatus.GONE:
                    raise
        return self._list(kind)

    def _list(self, kind: Kind[_T]) -> tuple[dict[Key, _T], str]:
        found: dict[Key, _T] = {}
        query = {**kind.selectors, "limit": str(_PAGE)}
        while True:
            with self._call(f"list {kind.name}", "GET", kind.path, query) as answer:
                page = msgspec.json.decode(answer.read(), type=_Page)
                for item in page.items or ():
                    if (value := kind.read(item)) is not None:
                        place = msgspec.json.decode(item, type=_Placed).metadata
                        found[place.namespace, place.name] = value
            if not page.metadata.rest:
                return found, page.metadata.resource_version
            query["continue"] = page.metadata.rest

    def watch(
        self, kind: Kind[_T], version: str, opened: Callable[[], None]
    ) -> Iterator[Change[_T]]:
        """The changes after a version, for about a minute."""
        deed, seconds = f"watch {kind.name}", random.choice(_WATCH_SECONDS)
        query = {
            **kind.selectors,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        timeout = httpx2.Timeout(seconds + 10, connect=5)
        with self._call(deed, "GET", kind.path, query, timeout=timeout) as answer:
            opened()
            for line in _lines(answer):
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    status = msgspec.json.decode(event.object, type=_Status)
                    raise _refusal(deed, status)
                place = msgspec.json.decode(event.object, type=_Placed).metadata
                exists = event.type in ("ADDED", "MODIFIED")
                yield Change(
                    place.resource_version,
                    None if event.type == "BOOKMARK" else (place.namespace, place.name),
                    kind.read(event.object) if exists else None,
                )

    def apply(self, collection: str, item: Mapping[str, Any]) -> None:
        """Create the object, or make it so. This needs ``create`` and ``patch``."""
        name, text = item["metadata"]["name"], msgspec.json.encode(item).decode()
        with self._call(
            f"write the {item['kind']} {name}",
            *("PATCH", f"{collection}/{name}"),
            query={"fieldManager": "flowtap", "force": "true"},
            content=_NOT_YAML.sub(lambda found: rf"\u{ord(found[0]):04x}", text),
            headers={"Content-Type": "application/apply-patch+yaml"},
        ) as answer:
            answer.read()

    @contextlib.contextmanager
    def _call(
        self, deed: str, method: str, path: str, query: Mapping[str, str], **more: Any
    ) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, params=query, **more) as answer:
                if not answer.is_success:
                    raise _refusal(deed, _status(answer))
                yield answer
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise ClusterError(f"cannot {deed} at {self._server}: {cause}") from None
        except msgspec.DecodeError as error:
            message = (
                f"cannot {deed}: {self._server} gave an unreadable answer: {error}"
            )
            raise ClusterError(message, HTTPStatus.BAD_GATEWAY) from None


def _lines(answer: httpx2.Response) -> Iterator[bytes]:
    """Not httpx's, which also splits at characters that JSON's strings may hold."""
    rest = b""
    for chunk in answer.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole


def _status(answer: httpx2.Response) -> _Status:
    try:
        return msgspec.json.decode(answer.read(), type=_Status)
    except msgspec.DecodeError:
        return _Status(answer.status_code, answer.reason_phrase)


def _refusal(deed: str, status: _Status) -> ClusterError:
    message = f"Kubernetes refuses to {deed}: {status.message}"
    if status.code == HTTPStatus.UNAUTHORIZED:
        message += "; the token or certificate is not valid, or has expired"
    elif status.code == HTTPStatus.FORBIDDEN:
        message += "; etc/kubernetes/rbac.yaml has the rights that FlowTap needs"
    return ClusterError(message, status.code)
