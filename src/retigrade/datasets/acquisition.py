"""Who, when and which eye: one answer for grading, splits, the training record and the store."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, Self

from retigrade.datasets.names import NameReading, eye_named, id_key, match_name, possible_ids, read_name, visit_named
from retigrade.grades import Eye
from retigrade.photos.header import Header

if TYPE_CHECKING:
    from retigrade.photos.read import PhotoSource

#: `person` is a correction, which replaces what the file says of the patient. `table` is checked against it.
Origin = Literal["person", "table", "pattern", "header", "name"]

# What cameras and anonymisers write in place of an id.
_PLACEHOLDER = re.compile(
    r"[\W_0x]*|anon(ym[a-z]*)?|unknown|none|null|n/?a|no[ _-]?id|patient([ _-]?id)?|id|default|test|temp|emergency"
    r"|removed|redacted|de-?identified",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Acquisition:
    """None where nothing says. `acquire` makes one for a photo; make one by hand to state what a table holds."""

    patient: str | None = None
    eye: Eye | None = None
    #: The date as YYYY-MM-DD, or the user's own name for the visit.
    visit: str | None = None
    #: The site or data set whose numbering `patient` follows, as the user gave it.
    source: str | None = None
    #: Where each of `patient`, `eye` and `visit` came from.
    origins: Mapping[str, Origin] = field(default_factory=dict, hash=False)
    #: What the file and its name say, whether or not that was overruled.
    header: Header = field(default_factory=Header)
    named: NameReading = field(default_factory=NameReading)
    #: The folder within which a name's patient means one person.
    folder: str = ""
    #: The keys of the patients whom the name may mean.
    hints: tuple[str, ...] = ()

    @property
    def patient_key(self) -> str | None:
        """The id in a form that is the same however it was typed. Several people may share one."""
        if self.patient is None:
            return None
        return f"study {self.header.study_uid}" if self.has_placeholder_id else id_key(self.patient)

    @property
    def has_placeholder_id(self) -> bool:
        """Whether the patient is a header's ANONYMOUS or the like, which holds only within its study."""
        return self.origins.get("patient") == "header" and self.header_key is None

    @property
    def header_key(self) -> str | None:
        """The key of the header's id, unless that is a placeholder such as ANONYMOUS."""
        return id_key(self.header.patient) if _is_id(self.header.patient) and self.header.patient else None

    @property
    def is_only_named(self) -> bool:
        """Whether nothing but the file's name gives the patient."""
        return self.origins.get("patient") in ("name", "pattern")

    def as_json(self) -> dict[str, Any]:
        """Plain values, which `from_json` takes."""
        return asdict(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Take what `as_json` gave."""
        parts = {"header": Header(**values["header"]), "named": NameReading(**values["named"])}
        return cls(**{**values, **parts, "hints": tuple(values["hints"])})


def acquire(
    photo: PhotoSource | None,
    name: str | os.PathLike[str] | None = None,
    stated: Acquisition | None = None,
    pattern: re.Pattern[str] | None = None,
) -> Acquisition:
    """Take each of patient, eye and visit as stated, else from the user's pattern, the header, or the name.

    `name` stands in for the path of a photo that is in memory, or absent. No photo makes this raise.
    """
    from retigrade.photos.read import read_header  # `--help` needs this module, but no decoder

    header = Header() if photo is None else read_header(photo)
    if name is None and isinstance(photo, str | os.PathLike):
        name = os.path.join(os.path.realpath(os.path.dirname(photo)), os.path.basename(photo))
    path, stated = PurePath(name or ""), stated or Acquisition()
    listed = {part: getattr(stated.header, part) for part in ("patient_name", "birth_date")}
    header = replace(header, **{part: getattr(header, part) or value for part, value in listed.items()})
    named = read_name(path.stem)
    matched, folder = match_name(path, pattern) if pattern else (NameReading(), path.parent)
    if pattern:  # what it is asked for, it alone says
        named = NameReading(**{**asdict(named), **{part: getattr(matched, part) for part in pattern.groupindex}})
    if _is_id(header.patient) and matched.patient and id_key(matched.patient) == id_key(header.patient or ""):
        matched = NameReading(None, matched.eye, matched.visit)  # the header's id holds beyond one folder
    # A placeholder still joins the photos of one study. Exif's date may be that of an export.
    has_id = _is_id(header.patient) or (header.study_uid and not named.patient)
    date = header.date if header.sop_class_uid or not named.visit else None
    accounts: dict[Origin, NameReading] = {
        "table": NameReading(stated.patient, stated.eye, stated.visit and visit_named(stated.visit)),
        "pattern": matched,
        "header": NameReading(header.patient if has_id else None, header.eye, date),
        "name": named,
    }
    values: dict[str, Any] = {}
    origins: dict[str, Origin] = {}
    for part in ("patient", "eye", "visit"):
        if origin := next((origin for origin, account in accounts.items() if getattr(account, part)), None):
            values[part], origins[part] = getattr(accounts[origin], part), origin
    hints = {id_key(named.patient)} if named.patient else set()
    if origins.get("patient") in (None, "name", "pattern"):
        hints |= possible_ids(path.stem)
    folder = PurePath(*(part for part in folder.parts if not eye_named(part)))  # OD/ and OS/ hold the same people
    if "patient" not in values and re.search(r"\d", folder.name):
        hints.add(id_key(folder.name))
    return Acquisition(
        **values,
        source=stated.source,
        origins=origins,
        header=header,
        named=named,
        folder=folder.as_posix(),
        hints=tuple(sorted(hints)),
    )


def corrected(
    acquisition: Acquisition, like: Acquisition | None = None, eye: Eye | None = None, visit: str | None = None
) -> Acquisition:
    """A person's correction: the photo is of the same patient as `like`, or of another eye or visit.

    `like` is any photo of the right patient, or `Acquisition(patient=...)` for one who has none yet.
    """
    changes: dict[str, Any] = {part: value for part, value in (("eye", eye), ("visit", visit)) if value}
    origins: dict[str, Origin] = {**acquisition.origins, **dict.fromkeys(changes, "person")}
    if like:
        person = {part: getattr(like.header, part) for part in ("patient", "issuer", "patient_name", "birth_date")}
        if like.has_placeholder_id:
            person["study_uid"] = like.header.study_uid
        changes |= {"patient": like.patient, "source": like.source, "folder": like.folder, "hints": ()}
        changes |= {"header": replace(acquisition.header, **person), "named": replace(acquisition.named, patient=None)}
        origins["patient"] = like.origins.get("patient", "person")
    return replace(acquisition, **changes, origins=origins)


def _is_id(patient: str | None) -> bool:
    return not _PLACEHOLDER.fullmatch(patient or "")
