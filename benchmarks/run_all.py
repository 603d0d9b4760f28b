"""Time every feature, one benchmark after another."""

import subprocess
import sys
from pathlib import Path

from common import parser

SCRIPTS = (
    *("grading_speed", "feature_speed", "web_speed", "clinic_speed"),
    *("training_speed", "federation_overhead", "scale"),
)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--ensemble", type=Path, help="a model folder from `retigrade train --recipe eit`")
    arguments.add_argument("--fundusprep", metavar="PYTHON", help="an interpreter that has retinalysis-fundusprep")
    chosen = arguments.parse_args()
    optional = {"ensemble_speed": chosen.ensemble, "cropping_speed": chosen.fundusprep}
    runs = {name: [] for name in SCRIPTS} | {name: [needed] for name, needed in optional.items() if needed}
    for name, more in runs.items():
        print(name, flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), chosen.data, *more], check=True)


if __name__ == "__main__":
    main()
