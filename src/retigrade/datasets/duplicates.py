"""Find copies of a photo by fingerprint."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from retigrade.photos.fingerprint import MOST_DIFFERING_BITS

#: One fingerprint a row. A row of zeros stands for a photo that has none.
Fingerprints = NDArray[np.uint8]
Indices = NDArray[np.intp]

# A quarter of the bits sifts all pairs with one matrix product; few are left to compare in full.
_SIFT_BITS = np.flatnonzero((np.indices((32, 32)) % 2 == 0).all(axis=0))
_LEAST_SIFT_AGREEMENT = 0.52 * len(_SIFT_BITS)
_BLOCK = 2048


def copies_between(these: Fingerprints, those: Fingerprints) -> Iterator[tuple[Indices, Indices]]:
    """Batches of (rows of `these`, rows of `those`) that show the same photo."""
    ours, theirs = _signs(these), _signs(those)
    for top in range(0, len(these), _BLOCK):
        for left in range(top if these is those else 0, len(those), _BLOCK):
            agreement = ours[top : top + _BLOCK] @ theirs[left : left + _BLOCK].T
            rows, columns = np.divmod(np.flatnonzero(agreement > _LEAST_SIFT_AGREEMENT), agreement.shape[1])
            rows, columns = rows + top, columns + left
            close = np.bitwise_count(these[rows] ^ those[columns]).sum(axis=1) <= MOST_DIFFERING_BITS
            yield rows[close], columns[close]


def has_copy_in(these: Fingerprints, those: Fingerprints) -> NDArray[np.bool_]:
    """For each of `these`, whether one of `those` shows the same photo."""
    found = np.zeros(len(these), bool)
    for rows, _ in copies_between(these, those):
        found[rows] = True
    return found


def copy_groups(fingerprints: Fingerprints) -> Indices:
    """A number for each photo, shared by its copies."""
    distinct, inverse = np.unique(fingerprints, axis=0, return_inverse=True)
    pairs = np.hstack([np.stack(batch) for batch in copies_between(distinct, distinct)])
    groups = connected(len(distinct), pairs[0], pairs[1])[inverse.ravel()]
    return np.where(fingerprints.any(axis=1), groups, len(distinct) + np.arange(len(groups)))


def connected(count: int, these: Indices, those: Indices) -> Indices:
    """Number `count` things so that linked ones share a number. SciPy would add 150 MB to the install for this."""
    roots = np.arange(count)
    while not np.array_equal(*(ends := (roots[these], roots[those]))):
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(roots, further := roots[roots]):
            roots = further
    return np.unique(roots, return_inverse=True)[1]


def _signs(fingerprints: Fingerprints) -> NDArray[np.float32]:
    signs = np.unpackbits(fingerprints, axis=1)[:, _SIFT_BITS].astype(np.float32) * 2 - 1
    signs[~fingerprints.any(axis=1)] = 0
    return signs
