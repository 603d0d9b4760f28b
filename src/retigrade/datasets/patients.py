"""Which photos are one patient's, on the evidence, and whose else they may be."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.names import id_key
from retigrade.progress import counted

Trait = Callable[[Acquisition], str | None]
#: A kind of evidence, a patient's key and, where it holds only there, a folder.
Address = tuple[str | None, ...]


def _letters(text: str | None) -> str | None:
    return "".join(filter(str.isalnum, (text or "").casefold())) or None


#: What tells apart two people who share an id. DICOM writes Doe^Jane where a table has Jane Doe.
PERSONAL_TRAITS: dict[str, Trait] = {
    "issuers": lambda photo: _letters(photo.header.issuer),
    "birth dates": lambda photo: _letters(photo.header.birth_date),
    "names": lambda photo: _letters("".join(sorted(re.split(r"\W", (photo.header.patient_name or "").casefold())))),
}


def _unless_listed(trait: Trait) -> Trait:
    """A table's word joins photos whose headers differ. The visit then reports it."""
    return lambda photo: None if photo.origins.get("patient") == "table" else trait(photo)


_PATIENT_TRAITS: tuple[Trait, ...] = (
    lambda photo: photo.source and photo.source.casefold(),
    *map(_unless_listed, PERSONAL_TRAITS.values()),
)


def _visit(photo: Acquisition) -> str | None:
    return photo.visit and photo.visit.casefold()


@dataclass
class Group:
    """One patient's photos, or one visit's, by their positions."""

    #: The id's key, the folder where only names give it, and each trait's value.
    traits: tuple[str | None, ...]
    members: list[int]
    #: Photos outside the group that may belong in it.
    strays: set[int] = field(default_factory=set)

    @property
    def key(self) -> str:
        """The same for the same patient and visit, whatever the photos' order."""
        return json.dumps(self.traits)


def identify_patients(photos: Sequence[Acquisition]) -> list[str | None]:
    """A key for each photo, shared by those that are one patient's. None where nothing gives a patient."""
    patients = _told_apart(_by_id(photos), photos, _PATIENT_TRAITS)
    keys = {member: key for patient in patients for key in [patient.key] for member in patient.members}
    return [keys.get(position) for position in range(len(photos))]


def place_in_visits(photos: Sequence[Acquisition]) -> list[Group]:
    """A group for each patient and visit. A photo that gives no patient is in none, but may be a stray of several."""
    pointing: dict[Address, list[int]] = defaultdict(list)
    for position, photo in enumerate(photos):
        for address in points_to(photo):
            pointing[address].append(position)
    groups = _by_id(photos)
    for group in groups:
        addresses = {address for member in group.members for address in answers_to(photos[member])}
        group.strays = {stray for address in addresses for stray in pointing.get(address, ())} - set(group.members)
    visits = _told_apart(groups, photos, (*_PATIENT_TRAITS, _visit))
    for visit in visits:
        if None not in (days := {_visit(photos[member]) for member in visit.members}):
            visit.strays = {stray for stray in visit.strays if _visit(photos[stray]) in (None, *days)}
    return visits


def describe_names(photos: Sequence[Acquisition]) -> str:
    """One line on how patients and eyes were found, for a command to show before it works."""
    patients = identify_patients(photos)
    eyes = {(patient, photo.eye) for patient, photo in zip(patients, photos, strict=True) if patient and photo.eye}
    where = {"table": "the table", "pattern": "--name-pattern", "header": "DICOM", "name": "file names"}
    origins = Counter(where.get(photo.origins.get("patient", ""), "the user") for photo in photos if photo.patient)
    told = f" (from {' and '.join(origin for origin, _ in origins.most_common())})" if origins else ""
    return (
        f"{counted(len(photos), 'photo')}: {counted(len(set(patients) - {None}), 'patient')}{told}, "
        f"{counted(len(eyes), 'eye')}, {counted(patients.count(None), 'unplaced photo')}"
    )


def _by_id(photos: Sequence[Acquisition]) -> list[Group]:
    # 10_left in one clinic's folder and 10_right in another's need not be one person.
    vouched = {(photo.patient_key, photo.folder) for photo in photos if not photo.is_only_named}
    by_id: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for position, photo in enumerate(photos):
        if key := photo.patient_key:
            by_id[key, None if (key, photo.folder) in vouched else photo.folder].append(position)
    return [Group(root, members) for root, members in by_id.items()]


def _told_apart(groups: list[Group], photos: Sequence[Acquisition], traits: Sequence[Trait]) -> list[Group]:
    for trait in traits:
        groups = [part for group in groups for part in _divided(group, photos, trait)]
    return groups


def _divided(group: Group, photos: Sequence[Acquisition], trait: Trait) -> Iterator[Group]:
    """Photos that lack the trait join the rest if those agree. Else they stand alone, and may be anyone's."""
    parts: dict[str | None, list[int]] = defaultdict(list)
    for member in group.members:
        parts[trait(photos[member])].append(member)
    if len(known := parts.keys() - {None}) == 1:
        parts = {known.pop(): group.members}
    for value, members in parts.items():
        others = parts.get(None, []) if value else set(group.members) - set(members)
        yield Group((*group.traits, value), members, group.strays.union(others))


def answers_to(photo: Acquisition) -> Iterator[Address]:
    """Where a placed photo's patient can be reached. A photo that points to one of these is their stray."""
    yield "id", photo.patient_key, photo.folder
    if photo.named.patient:
        yield "name", id_key(photo.named.patient), photo.folder
    if not photo.is_only_named:
        yield "id", photo.patient_key
    if photo.origins.get("patient") == "table":
        yield from (("listed", key) for key in (photo.patient_key, photo.header_key) if key)


def points_to(photo: Acquisition) -> Iterator[Address]:
    """The less that is known of a photo, the further it reaches. What a table or a person says is final."""
    if photo.patient is None:
        folders = [photo.folder, *map(str, PurePosixPath(photo.folder).parents)]
        yield from (("id", hint) for hint in photo.hints)
        yield from ((kind, hint, folder) for kind in ("id", "name") for hint in photo.hints for folder in folders)
    elif photo.is_only_named:
        yield "listed", photo.patient_key
        yield from ((kind, hint, photo.folder) for kind in ("id", "name") for hint in photo.hints)
    elif photo.origins.get("patient") == "header":
        yield "listed", photo.patient_key
        if photo.named.patient:
            yield "id", id_key(photo.named.patient), photo.folder
