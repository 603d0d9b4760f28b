"""Masks that cancel in a sum (Bonawitz et al. 2017): X25519, HKDF and ChaCha20, over fixed-point integers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import CHANGE
from retigrade.federation.protocol import Offer, Upload

Integers = NDArray[np.signedinteger[Any]]

#: The seed of no mask at all.
NO_SEED = bytes(32)

_UNIT = 2.0**24
_BLOCK = 1 << 16  # numbers masked at a time, so that the key stream stays in the processor's cache
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
_load = x509.load_pem_x509_certificate


def integer_type(term: str) -> np.dtype[np.signedinteger[Any]]:
    """The many changes of weights take 32 bits each, and all else 64. Sums wrap around."""
    return np.dtype("<i4" if term.startswith(CHANGE) else "<i8")


def to_integers(term: str, values: NDArray[Any], sites: int) -> Integers:
    """Round to a multiple of 2**-24. Raises OverflowError for NaN, or where so many sites' sum might not fit."""
    kind = integer_type(term)
    scaled = values * _UNIT
    limit = 2.0 ** (8 * kind.itemsize - 1) / sites * 0.999
    if not (-limit < scaled.min() and scaled.max() < limit):
        raise OverflowError(term)
    return np.asarray(np.rint(scaled, out=scaled), kind)


def to_floats(total: Integers) -> NDArray[Any]:
    """Undo `to_integers`, in floats of the same width."""
    return np.multiply(total, 1 / _UNIT, dtype=f"f{total.itemsize}")


def add_mask(integers: Integers, secret: bytes, label: str, sign: int = 1) -> None:
    """Add, or with a negative `sign` subtract, the key stream that this secret gives for this label. In place."""
    key = HKDF(hashes.SHA256(), 32, None, f"retigrade mask: {label}".encode()).derive(secret)
    # A key is derived for one stream alone, so the nonce may be constant.
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
    zeros = memoryview(bytes(min(_BLOCK, len(integers)) * integers.itemsize))
    for start in range(0, len(integers), _BLOCK):
        block = integers[start : start + _BLOCK]
        mask = np.frombuffer(stream.update(zeros[: block.nbytes]), integers.dtype)
        (np.add if sign > 0 else np.subtract)(block, mask, out=block)


class Masks:
    """One site's masks for one upload: one shared with each other site, and one of its own."""

    def __init__(self, site: str, key: X25519PrivateKey, order: Upload, seed: bytes) -> None:
        self._site, self._seed, self._context = site, seed, order.digest
        self._secrets = {
            offer.site: key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(offer.key)))
            for offer in order.offers
            if offer.site != site
        }

    def hide(self, term: str, integers: Integers, feeders: Iterable[str]) -> None:
        """In place. Of each pair of the term's `feeders`, one adds what the other subtracts."""
        add_mask(integers, self._seed, term)
        for other in set(feeders) - {self._site}:
            add_mask(integers, self._secrets[other], f"{self._context} {term}", 1 if self._site < other else -1)


@dataclass(frozen=True)
class Credentials:
    """A site's certificate, by which the others know that a key is its own."""

    certificate: x509.Certificate
    key: rsa.RSAPrivateKey
    authority: x509.Certificate
    #: The name on the coordinator's certificate, which must never count as a site's.
    coordinator: str

    @classmethod
    def of(cls, certificate: bytes, key: bytes, authority: bytes, coordinator: str) -> Credentials:
        """From the contents of PEM files."""
        private = serialization.load_pem_private_key(key, None)
        if not isinstance(private, rsa.RSAPrivateKey):
            raise RetigradeError("expected the RSA key that FLARE gives a site")
        return cls(_load(certificate), private, _load(authority), coordinator)

    @property
    def site(self) -> str:
        """The name on the certificate."""
        return common_name(self.certificate.subject)

    def offer(self, work: str, terms: dict[str, int], labels: Sequence[str], key: X25519PrivateKey) -> Offer:
        """A signed offer, with the public half of `key`."""
        offer = Offer(
            site=self.site,
            work=work,
            terms=terms,
            labels=list(labels),
            key=key.public_key().public_bytes_raw().hex(),
            certificate=self.certificate.public_bytes(serialization.Encoding.PEM).decode(),
            signature="",
        )
        return offer.model_copy(update={"signature": self.key.sign(_signed(offer), _PSS, hashes.SHA256()).hex()})

    def is_genuine(self, offer: Offer) -> bool:
        """Whether the site that it names signed it, with a site's certificate from this federation's authority."""
        try:
            certificate = _load(offer.certificate.encode())
            certificate.verify_directly_issued_by(self.authority)
            if not isinstance(key := certificate.public_key(), rsa.RSAPublicKey):
                return False
            key.verify(bytes.fromhex(offer.signature), _signed(offer), _PSS, hashes.SHA256())
        except InvalidSignature, ValueError, TypeError:
            return False
        # FLARE keeps an administrator's role in this attribute.
        is_administrator = certificate.subject.get_attributes_for_oid(x509.NameOID.UNSTRUCTURED_NAME)
        return common_name(certificate.subject) == offer.site != self.coordinator and not is_administrator


def common_name(name: x509.Name) -> str:
    """Of a certificate's subject or issuer; empty if it has none."""
    return "".join(str(part.value) for part in name.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[:1])


def _signed(offer: Offer) -> bytes:
    return b"retigrade offer: " + offer.model_dump_json(exclude={"signature"}).encode()
