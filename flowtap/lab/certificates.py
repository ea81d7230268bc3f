"""Keys, each with a certificate that it has signed itself."""

import datetime
import ssl
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAME = "shop.example"


class Identity:
    def __init__(self, home: Path, *addresses: str) -> None:
        key, now = (
            ec.generate_private_key(ec.SECP256R1()),
            datetime.datetime.now(datetime.UTC),
        )
        name, day = x509.Name.from_rfc4514_string(f"CN={NAME}"), datetime.timedelta(1)
        names = [
            x509.DNSName(NAME),
            *(x509.IPAddress(ip_address(a)) for a in addresses),
        ]
        certificate = (
            x509.CertificateBuilder(
                name, name, key.public_key(), 1, now - day, now + day
            )
            .add_extension(x509.SubjectAlternativeName(names), False)
            .sign(key, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        self.pem = (private + certificate.public_bytes(pem)).decode()
        self.path = home / "shop.pem"
        self.path.write_text(self.pem)

    def server(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.path)
        return context

    def client(self, newest: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.path)
        context.maximum_version = newest
        return context
