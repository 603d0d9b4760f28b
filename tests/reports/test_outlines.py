import re

import numpy as np

from retigrade.grading.findings import Findings
from retigrade.reports.outlines import SIDE, outlines_of


def test_an_outline_surrounds_its_cell_and_needs_its_kinds_threshold():
    cells = np.zeros((16, 16), np.float32)
    cells[3, 12] = 0.8
    kinds = ("haemorrhages", "hard_exudates")
    found = Findings(status="graded", lesions=dict.fromkeys(kinds, cells), strengths=dict.fromkeys(kinds, 0.8))
    paths = outlines_of(found, {"haemorrhages": 0.7, "hard_exudates": 0.9})
    assert list(paths) == ["haemorrhages"]
    corners = np.array(re.findall(r"\d+", paths["haemorrhages"]), int).reshape(-1, 2) * 16 / SIDE
    assert np.abs(np.array([corners.min(axis=0), corners.max(axis=0)]) - [[12, 3], [13, 4]]).max() < 0.3
