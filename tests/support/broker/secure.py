"""A broker with TLS, SASL and ACLs. Administration uses its plaintext listener."""

import ipaddress
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.broker.cluster import Cluster

_SECURITY_PACKAGE = "org.apache.kafka.common.security"


def write_certificate(directory: Path) -> tuple[Path, Path]:
    """Write a self-signed loopback certificate and its keystore, and return both paths."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test broker")
    now = datetime.now(UTC)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
    )
    pem = serialization.Encoding.PEM
    public = builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (directory / "ca.pem").write_bytes(public)
    (directory / "keystore.pem").write_bytes(private + public)
    return directory / "ca.pem", directory / "keystore.pem"


class SecureCluster(Cluster):
    """PLAIN accepts the user `plain`. OAUTHBEARER accepts unsigned tokens, for any subject."""

    def __init__(self, directory: Path, password: str) -> None:
        self.password = password
        self.ca_path, keystore = write_certificate(directory)
        login_modules = {
            "scram-sha-512": "scram.ScramLoginModule required",
            "plain": f'plain.PlainLoginModule required user_plain="{password}"',
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker"',
        }
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": ",".join(login_modules).upper(),
            **{f"listener.name.secure.{mechanism}.sasl.jaas.config": f"{_SECURITY_PACKAGE}.{login};"
               for mechanism, login in login_modules.items()},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }  # fmt: skip
        super().__init__(directory, properties=properties, listeners={"SECURE": "SASL_SSL"})
        self.secure_address = f"127.0.0.1:{self.get_port('SECURE')}"

    def add_user(self, user: str, acls: list[tuple[str, str, str, str]]) -> None:
        """Each ACL is a resource's type, name and pattern, and an operation."""
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 3})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        login = UserScramCredentialUpsertion(user, scram, self.password.encode())
        bindings = [
            AclBinding(resource_type, name, pattern, f"User:{user}", "*", operation, "ALLOW")
            for resource_type, name, pattern, operation in acls
        ]
        for future in admin.create_acls(bindings).values():
            future.result()
        admin.alter_user_scram_credentials([login])[user].result()
        # The broker applies changes in order, so the ACLs are in effect once the user exists.
        while admin.describe_user_scram_credentials([user])[user].exception():
            time.sleep(0.02)
