"""Serving certificates as real clusters have them: none has key identifiers or a key usage."""

import dataclasses
import datetime as dt

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from lab.controlplane import pki
from lab.support import objects


class Certificate:
    def __init__(self, name, issuer=None, *, ca=False, critical=True, days=1):
        self.key = pki.new_key()
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer = issuer or self
        builder = x509.CertificateBuilder(
            issuer_name=issuer.subject,
            subject_name=self.subject,
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=objects.now() - dt.timedelta(days=2),
            not_valid_after=objects.now() + dt.timedelta(days=days),
        )
        if ca:
            builder = builder.add_extension(x509.BasicConstraints(True, None), critical)
        else:
            builder = builder.add_extension(
                x509.SubjectAlternativeName([x509.DNSName(name)]), False
            )
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(
            serialization.Encoding.PEM
        )


@dataclasses.dataclass
class Case:
    server_name: str
    authority: bytes
    trusted: bool


_root = Certificate("root", ca=True)
_intermediate = Certificate("intermediate", _root, ca=True)
_sibling = Certificate("sibling", _root, ca=True)
_lax = Certificate("lax", ca=True, critical=False)
_lapsed = Certificate("lapsed", _root, ca=True, days=-1)

SERVED = {
    name: [Certificate(name, issuer), *sent]
    for name, issuer, sent in [
        ("root.test", _root, []),
        ("intermediate.test", _intermediate, []),
        ("chain.test", _intermediate, [_intermediate]),
        ("lax.test", _lax, []),
        ("lapsed.test", _lapsed, []),
        ("self.test", None, []),
    ]
}
"""What the API server presents, by the name that the client asks for."""

CASES = {
    "a root": Case("root.test", _root.pem, True),
    "an intermediate": Case("intermediate.test", _intermediate.pem, True),
    "an intermediate that is also sent": Case("chain.test", _intermediate.pem, True),
    "the root above a sent intermediate": Case("chain.test", _root.pem, True),
    "constraints that are not critical": Case("lax.test", _lax.pem, True),
    "the server's own certificate": Case("root.test", SERVED["root.test"][0].pem, True),
    "a self-signed server": Case("self.test", SERVED["self.test"][0].pem, True),
    "a bundle with comments": Case(
        "root.test", _lax.pem + "# Főtanúsítvány\r\n".encode() + _root.pem, True
    ),
    "another intermediate of the same root": Case("chain.test", _sibling.pem, False),
    "the root above a missing intermediate": Case("intermediate.test", _root.pem, False),
    "an intermediate that has expired": Case("lapsed.test", _lapsed.pem, False),
}
