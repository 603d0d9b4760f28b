"""Stores whose photos get the findings that a test asks for, with no model run."""

import hashlib
import itertools

import numpy as np

from retigrade.clinic.store import Answer
from retigrade.photos.prepare import Prepared
from retigrade.screening.result import Result

_numbers = itertools.count()
PRECAUTION = {"probabilities": (0.5, 0.2, 0.3, 0, 0), "referral_threshold": 0.25}


def found(contents, grade=0, **findings):
    pixels = np.frombuffer(hashlib.sha256(contents).digest()[:12], np.uint8).reshape(2, 2, 3)
    prepared = Prepared(pixels, (0, 0, 1, 1), (2, 2), 1, False)
    status = "ungradable" if grade is None else "graded"
    return Result(file=None, model="m", **{"status": status, "grade": grade, "prepared": prepared} | findings)


def add(store, name, grade=0, contents=None, batch=None, **findings):
    """Return the photo's id."""
    contents = contents or b"photo %d" % next(_numbers)
    receipt = store.upload(contents, name, batch) if batch else store.accept(contents, name, "Camera")
    store.record_grade(receipt.photo, found(contents, grade, **findings), {})
    return receipt.photo


def add_pair(store, patient, left=0, right=0, **options):
    return add(store, f"{patient}_left.jpg", left, **options), add(store, f"{patient}_right.jpg", right, **options)


def review(store, photo, grade, reviewer="Grader 1", **answer):
    return store.review(photo, Answer(reviewer=reviewer, grade=grade, **answer))


def visit_of(store, photo):
    return store.visit(store.photo(photo).visit)


def rows(store):
    return [row for some in store.lists.every_visit() for row in some]


def actions(store):
    return sorted((row["patient"] or "", row["action"]) for row in rows(store))


def files_of(store):
    return {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()}
