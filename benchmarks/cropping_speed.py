"""Read and crop 12 MP JPEGs on one thread, beside retinalysis-fundusprep in an environment of its own."""

import os
import statistics
import subprocess

import cv2
from common import camera_jpegs, parser, report, seconds

from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture

SIZE = 320
PEER = f"""
import sys, time
import cv2
from rtnls_fundusprep.mask_extraction import get_cfi_bounds
from rtnls_fundusprep.utils import open_image
cv2.setNumThreads(1)
started = time.perf_counter()
for photo in sys.argv[1:]:
    get_cfi_bounds(open_image(photo)).crop({SIZE})
print(time.perf_counter() - started)
"""


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("python", help="an interpreter that has retinalysis-fundusprep")
    chosen = arguments.parse_args()
    photos, one_thread = camera_jpegs(chosen.data), os.environ | {"OMP_NUM_THREADS": "1"}
    cv2.setNumThreads(1)
    rounds = [
        (
            float(subprocess.check_output([chosen.python, "-c", PEER, *photos], env=one_thread)),
            seconds(lambda: [prepare(open_picture(photo), SIZE) for photo in photos]),
        )
        for _ in range(3)
    ]
    theirs, ours = (1000 * statistics.median(times) / len(photos) for times in zip(*rounds, strict=True))
    report({"fundusprep: ms a photo": theirs, "Retigrade: ms a photo": ours, "times": theirs / ours})


if __name__ == "__main__":
    main()
