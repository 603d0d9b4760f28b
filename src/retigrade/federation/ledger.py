"""What the coordinator knows after each sum, saved so that a killed run resumes."""

import math
from pathlib import Path

from pydantic import BaseModel

from retigrade.evaluation.metrics import Metrics
from retigrade.federation.aggregation import Weights
from retigrade.federation.protocol import pack
from retigrade.federation.sums import Sums
from retigrade.files import is_there, write_text, written_whole
from retigrade.models.folder import checksum

CHECKPOINT_FILE = "checkpoint.json"


class Scores(BaseModel):
    """A sum over validation photos."""

    sites: list[str] = []
    #: At which its probabilities were counted.
    temperature: float = 1
    terms: dict[str, list[float]] = {}

    @property
    def sums(self) -> Sums:
        """For the figures."""
        return Sums(self.terms)


class Round(BaseModel):
    """A round that was lost has no sites."""

    sites: list[str]
    loss: float | None
    #: By site: why.
    dropped: dict[str, str]
    seconds: float = 0
    #: None until the sites have been asked.
    scores: Scores | None = None

    def metrics(self) -> Metrics:
        """Its row of metrics.csv."""
        validation = {f"val_{name}": value for name, value in (self.scores or Scores()).sums.metrics().items()}
        loss = math.nan if self.loss is None else self.loss
        return {"sites": len(self.sites), "train_loss": loss, **validation, "seconds": self.seconds}


class History(BaseModel):
    """The checkpoint. Arrays are named by their checksums."""

    tasks: list[str]
    #: By site: the tasks that it has labels for.
    labels: dict[str, list[str]]
    #: Of the largest group that has been counted, and its size.
    photos_by_grade: list[float]
    sites_counted: int
    shared: str
    best: str
    adam_moments: tuple[str, str] | None = None
    rounds: list[Round] = []
    best_round: int = 0
    #: The best round's, at its fitted temperature.
    final: Scores | None = None

    def metrics(self) -> list[Metrics]:
        """A row for each round."""
        return [{"round": number, **done.metrics()} for number, done in enumerate(self.rounds, 1)]


class Ledger:
    """A run's checkpoint, and the arrays that it names."""

    def __init__(self, run_folder: Path) -> None:
        self._file, self._arrays = run_folder / CHECKPOINT_FILE, run_folder / "weights"
        self._latest: dict[str, bytes] = {}

    def load(self) -> History | None:
        """None for a new run."""
        return History.model_validate_json(self._file.read_bytes()) if is_there(self._file) else None

    def save(self, history: History) -> None:
        """Then delete the arrays that it no longer names."""
        write_text(self._file, history.model_dump_json())
        for file in list(self._arrays.iterdir()):
            if file.name not in (history.shared, history.best, *(history.adam_moments or ())):
                file.unlink()

    def put(self, arrays: Weights) -> str:
        """Store them, and return their checksum."""
        packed = pack(arrays)
        name = checksum(packed)
        with written_whole(self._arrays / name) as file:
            file.write_bytes(packed)
        self._latest = {name: packed}
        return name

    def get(self, name: str) -> bytes:
        """The arrays with that checksum, packed."""
        return self._latest.get(name) or (self._arrays / name).read_bytes()
