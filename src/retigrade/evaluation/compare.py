"""`compare`: measure several models, or other tools' predictions, on the same photos."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.load import Data, as_paths, graded_photos, load_data
from retigrade.datasets.predictions import Prediction, read_predictions
from retigrade.datasets.records import Dataset, LabelledPhoto, TableOptions
from retigrade.datasets.scan import scan_photos
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.compare_figures import Answers, graded_by_all, paired_figures
from retigrade.evaluation.compare_report import COMPARISON_FOLDER, Comparison, disagreements, write_comparison
from retigrade.evaluation.evaluate import LEFT_OUT, Part, choose_split, even_if_failed
from retigrade.evaluation.overlap import caveats_for, was_seen
from retigrade.evaluation.scoring import Scored, score
from retigrade.files import Location, output_folder
from retigrade.models.folder import Model, load_model
from retigrade.models.record import Record, load_record
from retigrade.photos.find import TABLE_SUFFIXES
from retigrade.progress import counted, first_few, log
from retigrade.screening.grader import Grader

MOST_COMPARED = 12
# No tool agrees with its labels on so many photos.
_TOO_MANY_RIGHT = 50


def compare(
    models: Sequence[Location],
    out: Location,
    *,
    on: Data,
    split: str | None = None,
    gate: bool = True,
    table: TableOptions | None = None,
) -> Comparison:
    """Write comparison.json, disagreements.csv and report.html to `out`, and return what the first holds.

    Each of `models` is a model folder, "built-in", or a table of predictions. `split` is by default `test` where the
    data has one, else `all`. Photos and patients that any model has seen are left out for all. Raises RetigradeError
    if that leaves none.
    """
    places = _named(as_paths(models))
    with output_folder(Path(out), COMPARISON_FOLDER, [*as_paths(on), *places.values()]) as folder:
        loaded = {name: even_if_failed(load_model(place)) for name, place in places.items() if not _is_table(place)}
        records = {name: load_record(loaded[name]) if name in loaded else Record("none") for name in places}
        dataset = load_data(on, table)
        part = choose_split(dataset, split)
        chosen = dataset if part == "all" else dataset.only(part)
        if not (chosen.photos or chosen.missing):
            raise DataError(f"the data has no {part} split; --split all takes every photo")
        labelled, paths = graded_photos(chosen), [photo.path for photo in dataset.photos]
        encoding = table.encoding if table else None
        tables = {name: read_predictions(places[name], paths, encoding) for name in places if name not in loaded}
        predicted = _predicted_by_all(labelled, tables)
        photos, groups, left_out = _unseen(predicted, dataset, records, part)
        predictions = {
            name: _predict(name, loaded[name], photos, gate)
            if name in loaded
            else [tables[name][p.path] for p in photos]
            for name in places
        }
        answers = {name: Answers.of([photo.grade for photo in photos], each) for name, each in predictions.items()}
        if not graded_by_all(answers).any():
            graded = ", ".join(f"{name} {each.outcomes.graded.sum():,}" for name, each in answers.items())
            raise DataError(f"no photo was graded by all ({graded}); --no-gate grades every readable photo")
        figures, differences = paired_figures(answers, groups)
        disputed = disagreements(photos, predictions)
        comparison = Comparison(
            {
                "split": part,
                "gate": gate,
                "photos": len(photos),
                "graded_by_all": int(graded_by_all(answers).sum()),
                "groups": len(np.unique(groups)),
                "disagreements": len(disputed),
                "held_out": part not in LEFT_OUT and all(record.extent == "whole" for record in records.values()),
                "caveats": _caveats(photos, records, answers, part, len(labelled) - len(predicted)),
                **left_out,
                "missing": len(chosen.missing),
                "not_predicted": len(labelled) - len(predicted),
                "models": {
                    name: {
                        "model": loaded[name].identity if name in loaded else None,
                        "training_record": records[name].extent,
                        "graded": int(answers[name].outcomes.graded.sum()),
                        "figures": figures[name],
                    }
                    for name in places
                },
                "differences": differences,
            }
        )
        write_comparison(folder, comparison, answers, disputed, as_paths(on), loaded)
    return comparison


def _named(places: list[Path]) -> dict[str, Path]:
    """By the last part of each path or, where two share that, by the whole."""
    if not 2 <= len(places) <= MOST_COMPARED:
        raise RetigradeError(f"expected 2 to {MOST_COMPARED} models or tables of predictions, found {len(places)}")
    if len({os.path.realpath(place) for place in places}) < len(places):
        raise RetigradeError(f"expected different models, found one twice in {first_few(places, MOST_COMPARED)}")
    short = {Path(os.path.abspath(place)).name: place for place in places}
    return short if len(short) == len(places) else {str(place): place for place in places}


def _is_table(place: Path) -> bool:
    return place.is_file() or (place.suffix.lower() in TABLE_SUFFIXES and not place.is_dir())


def _predicted_by_all(
    photos: list[LabelledPhoto], tables: Mapping[str, Mapping[Path, Prediction]]
) -> list[LabelledPhoto]:
    for name, predictions in tables.items():
        if absent := [photo.path for photo in photos if photo.path not in predictions]:
            log.warning("Left out %s with no row in %s: %s", counted(len(absent), "photo"), name, first_few(absent))
    if kept := [photo for photo in photos if all(photo.path in predictions for predictions in tables.values())]:
        return kept
    raise DataError(f"no photo of this split has a row in {' and '.join(tables)}; choose another with --split")


def _unseen(
    photos: list[LabelledPhoto], dataset: Dataset, records: Mapping[str, Record], part: Part
) -> tuple[list[LabelledPhoto], Indices, dict[str, int]]:
    """The readable photos that are new to every model, their groups, and how many others there were."""
    scan = scan_photos([photo.path for photo in photos])
    if scan.failures:
        causes = first_few(f"{photos[at].path} ({cause})" for at, cause in scan.failures.items())
        log.warning("Left out %s: %s", counted(len(scan.failures), "unreadable photo"), causes)
    # Not graded yet: most of them may turn out to be training photos.
    listed, paths = Scored.of(photos, [], scan.fingerprints, []), {photo.path for photo in photos}
    others = [photo for photo in dataset.photos if photo.path not in paths]
    seen = np.zeros(len(photos), bool)
    for name, record in records.items():
        seen |= (by_model := was_seen(listed, record, LEFT_OUT.get(part, ("train", "val")), others))
        if by_model.any():
            log.warning(
                "Left out %s that %s was trained on, or of the same patients",
                counted(int(by_model.sum()), "photo"),
                name,
            )
    kept = [at for at in np.flatnonzero(~seen).tolist() if at not in scan.failures]
    if not kept:
        raise DataError("no photo is left that can be read and is new to every model; give photos that none has seen")
    counts = {"seen_in_training": int(seen.sum()), "unreadable": len(scan.failures)}
    return [photos[at] for at in kept], listed.groups[kept], counts


def _predict(name: str, model: Model, photos: list[LabelledPhoto], gate: bool) -> list[Prediction]:
    log.info("Grading %s with %s", counted(len(photos), "photo"), name)
    results = score([replace(photo, findings={}) for photo in photos], Grader(model, gate)).results  # no masks to draw
    return [Prediction(result.grade, result.probabilities, result.p_refer, result.refer) for result in results]


def _caveats(
    photos: list[LabelledPhoto], records: Mapping[str, Record], answers: Mapping[str, Answers], part: Part, omitted: int
) -> list[str]:
    caveats = [f"A model has usually seen its {part} split."] if part in LEFT_OUT else []
    caveats += (shared := caveats_for(photos, Record()))
    if omitted:
        caveats.append(f"{counted(omitted, 'photo')} had no row in a table of predictions, and may be the hard ones.")
    for name, record in records.items():
        caveats += [f"{name}: {caveat}" for caveat in caveats_for(photos, record) if caveat not in shared]
        outcomes = answers[name].outcomes
        if (
            len(photos) >= _TOO_MANY_RIGHT
            and "grade" in answers[name].gives
            and (outcomes.grade == outcomes.truth).all()
        ):
            caveats.append(f"{name}: Every grade equals its label. Check that these are predictions.")
    return caveats
