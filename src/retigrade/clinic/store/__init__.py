"""The folder that holds a clinic's photos, visits and reviews."""

from retigrade.clinic.store.database import DATABASE_FILE, NotStoredError
from retigrade.clinic.store.intake import Receipt, Waiting
from retigrade.clinic.store.photos import StoredPhoto
from retigrade.clinic.store.reviews import ActionNeededError, Answer, RefusedError, Review
from retigrade.clinic.store.store import Change, Store
from retigrade.clinic.store.visits import StoredVisit

__all__ = [
    "DATABASE_FILE",
    "ActionNeededError",
    "Answer",
    "Change",
    "NotStoredError",
    "Receipt",
    "RefusedError",
    "Review",
    "Store",
    "StoredPhoto",
    "StoredVisit",
    "Waiting",
]
