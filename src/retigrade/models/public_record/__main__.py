"""Write the built-in model's record anew: python -m retigrade.models.public_record [MODEL DATA...]

MODEL is the folder that the built-in model was copied from, with its run beside it, and DATA its tables. With neither,
the record is only tied to the present weights, which must have learned from the same photos and splits.
"""

import csv
import os
import sys

import numpy as np

from retigrade.datasets.load import load_data
from retigrade.models.folder import load_model
from retigrade.models.record import PUBLIC_RECORD, load_record

weights = load_model().manifest.weights_checksum
if sys.argv[1:]:
    model = load_model(sys.argv[1])
    record = load_record(model)
    if model.manifest.weights_checksum != weights or record.extent != "whole":
        sys.exit(f"{sys.argv[1]} is not the built-in model with its whole record")
    listed = {os.path.realpath(photo.path): photo for photo in load_data(sys.argv[2:]).photos}
    with (PUBLIC_RECORD / "photos.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("split", "source", "patient"))
        for recorded in record.photos:
            photo = recorded if recorded.is_public else listed[os.path.realpath(recorded.file)]
            writer.writerow((recorded.split, photo.source, photo.patient))
    fingerprints = [np.frombuffer(bytes.fromhex(photo.fingerprint), np.uint8) for photo in record.photos]
    np.save(PUBLIC_RECORD / "fingerprints.npy", np.stack(fingerprints))
(PUBLIC_RECORD / "weights.txt").write_text(f"{weights}\n")
