"""The keys with which the gate ends TLS, from a file that the daemon keeps current.

It is JSON. For each project and each key's name in its rules, it has either ``pem``, a
private key with its chain of certificates, or ``error``, which says why not.
"""

import functools
import json
import logging
import os
import ssl
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from flowtap.monitor.gate.errors import GateError

LOG = logging.getLogger(__name__)

# Both legs should have the same, so that their records are equally long.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:RSA+AESGCM"


def _context(side: Any, protocols: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= getattr(ssl, "OP_NO_RENEGOTIATION")  # noqa: B009
    context.set_ciphers(_CIPHERS)
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


@functools.lru_cache(256)
def toward_server(protocols: tuple[str, ...], offers_1_3: bool) -> ssl.SSLContext:
    """The server must prove a granted key, which says more than any authority."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, protocols)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if not offers_1_3:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    return context


def _public(certificate: x509.Certificate) -> bytes:
    key = certificate.public_key()
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


class Key:
    def __init__(self, pem: str) -> None:
        """Raises ``ValueError``, whose text has nothing of the key."""
        self.pem = pem
        self._contexts: dict[tuple[str | None, bool], ssl.SSLContext] = {}
        self._proven = b""
        try:
            self.toward_client(None, True)
            self._public = _public(x509.load_pem_x509_certificates(pem.encode())[0])
        # The two libraries have many errors, and a tenant chooses the text.
        except Exception:
            raise ValueError(
                "it must be PEM, with a certificate and a key that has no password"
            ) from None

    def is_in(self, certificate: bytes) -> bool:
        if certificate != self._proven:
            if _public(x509.load_der_x509_certificate(certificate)) != self._public:
                return False
            self._proven = certificate
        return True

    def toward_client(self, protocol: str | None, is_1_3: bool) -> ssl.SSLContext:
        context = self._contexts.get((protocol, is_1_3))
        if context is None:
            context = _context(ssl.PROTOCOL_TLS_SERVER, (protocol,) if protocol else ())
            if not is_1_3:
                context.maximum_version = ssl.TLSVersion.TLSv1_2
            # OpenSSL reads only files, and the key must not reach a disk.
            with open(os.memfd_create("key"), "w") as file:
                print(self.pem, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
            self._contexts[protocol, is_1_3] = context
        return context


class Keys:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._stamp: object = None
        self._known: dict[tuple[str, str], Key | str] = {}

    def refresh(self) -> None:
        """A file that is half written is read again when its writer has finished."""
        if self._path is None:
            return
        try:
            status = self._path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if stamp != self._stamp:
                self._load(json.loads(self._path.read_bytes()))
                self._stamp = stamp
        except (OSError, ValueError):
            LOG.debug("%s cannot be read", self._path)

    def _load(self, projects: dict[str, dict[str, dict[str, str]]]) -> None:
        known: dict[tuple[str, str], Key | str] = {}
        for project, entries in projects.items():
            for name, entry in entries.items():
                old, pem = self._known.get((project, name)), entry.get("pem")
                try:
                    is_same = isinstance(old, Key) and old.pem == pem
                    new = old if is_same else Key(pem) if pem else None
                    known[project, name] = new or entry.get("error", "it is empty")
                except ValueError as error:
                    known[project, name] = str(error)
        self._known = known

    def find(self, project: str, names: tuple[str, ...]) -> list[Key]:
        found = [
            self._known.get((project, n), "it has not been fetched") for n in names
        ]
        if keys := [each for each in found if isinstance(each, Key)]:
            return keys
        raise GateError(f"TLS, and the monitor lacks the key {names[0]}: {found[0]}")
