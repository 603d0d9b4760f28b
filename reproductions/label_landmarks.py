"""Model-label the disc and the fovea in DeepDRiD's training photos, for lean.toml.

Half of them are centred on the disc, so a part of one can lack the macula. No part of IDRiD's can.
"""

import argparse
import csv
from pathlib import Path

from retigrade import Grader
from retigrade.datasets.load import load_data


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("corpus", type=Path)
    corpus = arguments.parse_args().corpus.resolve()
    photos = [p for p in load_data(corpus / "graded.csv").photos if (p.source, p.split) == ("deepdrid", "train")]
    with (corpus / "model-labelled.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "source", "disc_x", "disc_y", "fovea_x", "fovea_y"])
        for photo, result in zip(photos, Grader.load().grade_many(photo.path for photo in photos), strict=True):
            if result.disc and result.fovea:
                table.writerow([photo.path.relative_to(corpus), photo.split, photo.source, *result.disc, *result.fovea])


if __name__ == "__main__":
    main()
