"""What the coordinator knows after each round, saved so that a killed run resumes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from retigrade.evaluation.metrics import Figures
from retigrade.federation.aggregation import ServerAdam, Weights
from retigrade.federation.messages import Update
from retigrade.federation.sums import Sums
from retigrade.files import written_whole


class Round(BaseModel):
    """All by site."""

    updates: dict[str, Update]
    sums: dict[str, Sums]
    dropped: dict[str, str]
    seconds: float

    def figures(self) -> Figures:
        updates = self.updates.values()
        loss = np.average([update.loss for update in updates], weights=[sum(u.photos_by_grade) for u in updates])
        validation = {f"val_{name}": value for name, value in Sums.total(self.sums.values()).figures().items()}
        return {"sites": len(updates), "train_loss": float(loss), **validation, "seconds": self.seconds}


class History(BaseModel):
    rounds: list[Round] = []
    best_round: int = 0
    #: The best round's figures once it is calibrated, by site.
    final: dict[str, Sums] = {}

    def figures(self) -> list[Figures]:
        return [{"round": number, **done.figures()} for number, done in enumerate(self.rounds, 1)]


@dataclass
class Ledger:
    file: Path
    shared: Weights
    adam: ServerAdam
    best: Weights = field(default_factory=dict)
    history: History = field(default_factory=History)

    def save(self) -> None:
        arrays = {f"{part}/{name}": values for part, held in self._parts().items() for name, values in held.items()}
        with written_whole(self.file) as partial, partial.open("wb") as file:
            np.savez(file, history=np.bytes_(self.history.model_dump_json().encode()), allow_pickle=False, **arrays)

    def load(self) -> None:
        with np.load(self.file) as saved:
            self.history = History.model_validate_json(saved["history"].item())
            for key in saved.files:
                part, _, name = key.partition("/")
                if name:
                    self._parts()[part][name] = saved[key]
        self.adam.steps = len(self.history.rounds)

    def _parts(self) -> dict[str, Weights]:
        moments = {"first": self.adam.first_moments, "second": self.adam.second_moments}
        return {"shared": self.shared, "best": self.best, **moments}
