"""Deal one data set out to simulated sites."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.splits import members_of
from retigrade.errors import RetigradeError
from retigrade.grades import GRADE_COUNT
from retigrade.grading.probabilities import Floats

Partition = Literal["even", "paper", "dirichlet"]

#: FedDDR's table 1: the photos of each grade (rows) at each of five sites.
PAPER_TABLE = np.array(
    [
        [144, 360, 285, 304, 351],
        [40, 56, 62, 66, 72],
        [125, 184, 116, 196, 178],
        [20, 45, 44, 34, 34],
        [110, 54, 57, 42, 32],
    ]
)


def site_shares(partition: Partition, sites: int, alpha: float, random: Generator) -> Floats:
    """For each grade, each site's share of it."""
    if partition == "dirichlet":
        if not 0 < alpha < np.inf:
            raise RetigradeError(f"expected an --alpha above 0, found {alpha}")
        return random.dirichlet([alpha] * sites, GRADE_COUNT)
    if partition == "paper" and sites != PAPER_TABLE.shape[1]:
        raise RetigradeError(f"the paper's split has five sites, not {sites}")
    counts = PAPER_TABLE if partition == "paper" else np.ones((GRADE_COUNT, sites))
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def deal(grades: NDArray[np.int64], groups: Indices, shares: Floats, random: Generator) -> Indices:
    """Each photo's site. A group goes whole, by its worst grade, to the site that is furthest below its share."""
    sites = np.zeros(len(grades), np.intp)
    owed = np.zeros(shares.shape[1])
    members = members_of(groups)
    for group in sorted((members[at] for at in random.permutation(len(members))), key=lambda at: grades[at].max()):
        owed += shares[grades[group].max()] * len(group)
        sites[group] = site = owed.argmax()
        owed[site] -= len(group)
    return sites
