"""The process of one simulated site. Its parent sends its kit and photos on standard input."""

import os
import pickle
import sys
from threading import Thread

from filelock import FileLock

from retigrade.errors import RetigradeError
from retigrade.federation.local import Local
from retigrade.federation.site import Site


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    kit, photos, folder = pickle.load(sys.stdin.buffer)
    Thread(target=_end_with_parent, daemon=True).start()
    try:
        local = Local(kit.card.name, photos, folder / "cache")
        # Sites that share a CPU are faster in turn, and need only one site's memory.
        turn = FileLock(folder.parent / "turn.lock") if local.accelerator.device.type == "cpu" else None
        Site(kit, local, folder, None, turn).run()
    except (RetigradeError, OSError) as error:
        sys.exit(f"{kit.card.name}: {error}")


if __name__ == "__main__":
    main()
