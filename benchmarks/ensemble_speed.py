"""An ensemble on 12 MP JPEGs, beside its networks run one after another in eager PyTorch."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import RETIGRADE, camera_jpegs, fill_folder, median_seconds, parser, report, run
from PIL import Image

from retigrade import Grader
from retigrade.training.networks.network import as_batch, saved_network


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("model", type=Path, help="a model folder from `retigrade train --recipe eit`")
    chosen = arguments.parse_args()
    photos, grader = camera_jpegs(chosen.data), Grader.load(chosen.model)
    networks, size = [saved_network(member) for member in grader.model.networks], grader.model.manifest.size
    assert all(result.status == "graded" for result in grader.grade_many(photos)), "a refusal skips the networks"

    @torch.inference_mode()
    def eager() -> None:
        for photo in photos:
            with Image.open(photo) as image:
                batch = as_batch(torch.from_numpy(np.array(image.resize((size, size)))[None]))
            torch.stack([network(batch)["grade"].softmax(1) for network in networks]).mean(0)

    with tempfile.TemporaryDirectory() as scratch:
        folder = fill_folder(Path(scratch, "photos"), photos, 2 * len(photos))
        jobs = {
            "eager PyTorch": (len(photos), eager),
            "Grader.grade_many": (len(photos), lambda: list(grader.grade_many(photos))),
            "retigrade grade": (2 * len(photos), partial(run, *RETIGRADE, "grade", folder, "--model", chosen.model)),
        }
        times = median_seconds({name: job for name, (_, job) in jobs.items()})
    report({f"{name}: photos a second": jobs[name][0] / time for name, time in times.items()})


if __name__ == "__main__":
    main()
