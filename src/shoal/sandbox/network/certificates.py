import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shoal.sandbox.process.runner import memory_file

_AUTHORITY = "Shoal registry relay"
_LIFE = timedelta(days=365)


class CertificateAuthority:
    """The authority that one session's sandboxes trust, so that Shoal can add credentials to their requests.

    Its key is never written to a disk.
    """

    def __init__(self) -> None:
        self._key = key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        others = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
        unused = dict.fromkeys((*others, "encipher_only", "decipher_only"), False)
        self._certificate = (
            self._unsigned(_AUTHORITY, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(x509.KeyUsage(digital_signature=True, key_cert_sign=True, crl_sign=True, **unused), True)
            .sign(key, hashes.SHA256())
        )

    def as_pem(self) -> bytes:
        return self._certificate.public_bytes(Encoding.PEM)

    def as_java_store(self) -> bytes:
        return pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(self._certificate, b"shoal")], NoEncryption())

    def context_for(self, host: str) -> ssl.SSLContext:
        """The TLS context of a server for `host`."""
        if host not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            name: x509.GeneralName = x509.DNSName(host)
            with suppress(ValueError):
                name = x509.IPAddress(ip_address(host))
            certificate = (
                self._unsigned("A registry", key)
                .add_extension(x509.SubjectAlternativeName([name]), critical=False)
                .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
                .sign(self._key, hashes.SHA256())
            )
            secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            self._contexts[host] = context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with memory_file(secret + certificate.public_bytes(Encoding.PEM)) as file:
                context.load_cert_chain(f"/proc/self/fd/{file}")
        return self._contexts[host]

    def _unsigned(self, subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFE)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
