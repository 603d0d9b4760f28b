"""Tell from a table's header which column is which."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from retigrade.datasets.findings import FINDING_COLUMNS
from retigrade.datasets.names import eye_named
from retigrade.datasets.records import TableOptions
from retigrade.datasets.scales import mostly_grades
from retigrade.datasets.values import key, split_named, words
from retigrade.grades import EYES, GRADE_COUNT, Eye

#: These may as well number the rows, or name the patients.
VAGUE_IMAGE_NAMES = ("id", "name")
#: These may be about any disease, or say only whether there is retinopathy.
VAGUE_GRADE_NAMES = ("diagnosis", "level", "label", "class", "severity", "dr", "retinopathy")
PROBABILITY_ROLES = tuple(f"p{grade}" for grade in range(GRADE_COUNT))
# For each role, names from the surest to the least sure. Two columns of one rank are ambiguous.
_NAMES = {
    "image": (
        "path filepath imagepath imgpath photopath",
        "file filename imagefile imagefilename photofile",
        "image imagename imageid imageno imagenumber idcode img imgname imgid "
        "photo photoname photoid photono photonumber picture fundus",
        " ".join(VAGUE_IMAGE_NAMES),
    ),
    "grade": (
        "grade drgrade drlevel retinopathygrade adjudicateddrgrade icdr icdrgrade dricdr drseverity",
        " ".join(VAGUE_GRADE_NAMES[:2]),
        " ".join(VAGUE_GRADE_NAMES[2:]),
    ),
    "patient": (
        "patient patientid patientno patientnumber pid mrn subject subjectid participant participantid",
        "patid patientcode hospitalno hospitalnumber nhsno nhsnumber medicalrecordnumber",
    ),
    "eye": ("eye laterality side exameye",),
    "visit": ("visit visitid visitno visitnumber", "visitdate examdate studydate screeningdate", "date"),
    "source": ("source",),
    "split": ("split subset partition",),
    "group": ("group duplicategroup groupid",),
    "gradable": ("adjudicatedgradable gradable gradeable",),
    "ungradable": ("ungradable ungradeable",),
    "patient_name": ("patientname fullname",),
    "birth_date": ("birthdate dateofbirth dob",),
    "prediction": (
        "prediction predicted pred ypred predictedgrade predgrade predictedlabel predlabel predictedclass modelgrade",
        "grade drgrade drlevel",
        " ".join(VAGUE_GRADE_NAMES),
    ),
    "score": ("prefer preferable probreferable referablescore referralscore", "score probability prob"),
    "refer": ("refer", "referable referral"),
    **{role: (f"{role} prob{n} probability{n} probclass{n} pgrade{n}",) for n, role in enumerate(PROBABILITY_ROLES)},
}
_SHARED_ROLES = ("image", "patient", "eye", "visit", "source")
_ROLES = {
    "grade": (*_SHARED_ROLES[:1], "grade", *_SHARED_ROLES[1:], "split", "group", "gradable", "ungradable"),
    "patient": (*_SHARED_ROLES, "patient_name", "birth_date"),
    "prediction": ("image", "prediction", "score", "refer", *PROBABILITY_ROLES),
}
_STAND_INS = {"grade": ("left grade",), "patient": (), "prediction": ("score", "refer", PROBABILITY_ROLES[0])}


@dataclass(frozen=True)
class Layout:
    """Where a row holds one photo. A table with a column for each eye's photo has a layout for each eye."""

    #: The column of each role.
    roles: dict[str, int]
    #: The headings without the words for this eye. Those of the other eye's columns are empty.
    headings: list[str]
    eye: Eye | None = None


def find_layouts(header: list[str], sample: list[list[str]], options: TableOptions, needs: str) -> list[Layout]:
    """Return none unless the cells head a column of photos and one in the role `needs`, or of findings for `grade`.

    Raise ValueError where they do, but leave open which column has some role. `sample` is the first rows below.
    """
    found = {role: _columns(role, header, _chosen(options, role)) for role in _ROLES[needs]}
    keys = [key(heading) for heading in header]
    if is_deepdrid(keys) and not options.image_column:
        found["image"] = [keys.index("imageid")]  # its published paths do not match its folders
    eyes = [(*_one_eye(header, sample, eye, options, needs), eye) for eye in EYES]
    views: list[tuple[dict[str, list[int]], list[str], Eye | None]] = [(found, header, None)]
    is_vague = not found["image"] or (keys[found["image"][0]] in VAGUE_IMAGE_NAMES and not options.image_column)
    if is_vague and all(own["image"] for own, _, _ in eyes):
        views = list(eyes)
    elif found.get("grade") == [] and all(own["grade"] for own, _, _ in eyes):
        del found["grade"]  # one photo a row, beside the grades of both eyes
        found |= {f"{eye} grade": own["grade"] for own, _, eye in eyes}
    for found, headings, _ in views:
        if found.get("split") == []:  # under any heading, test photos must not be learned from
            found["split"] = [column for column in range(len(header)) if _holds_splits(_cells(sample, column))]
        has_findings = needs == "grade" and not FINDING_COLUMNS.isdisjoint(map(key, headings))
        if not found["image"] or not (has_findings or any(map(found.get, (needs, *_STAND_INS[needs])))):
            return []
    layouts = [Layout(_settled(found, header, options, needs), headings, eye) for found, headings, eye in views]
    if needs == "grade":
        _check_labels_are_plain(layouts, header, options)
    return layouts


def is_deepdrid(keys: Iterable[str]) -> bool:
    """Whether these are the column keys of that data set's published tables."""
    return {"imageid", "lefteyedrlevel", "righteyedrlevel"}.issubset(keys)


def _check_labels_are_plain(layouts: list[Layout], header: list[str], options: TableOptions) -> None:
    grades = [layout.roles["grade"] for layout in layouts if "grade" in layout.roles]
    if len(set(grades)) < len(grades) and not options.grade_column:
        raise ValueError(
            f"expected a column of grades for each eye's photo, found only {header[grades[0]]!r}. "
            "If that is the grade of both, name it with --grade-column."
        )
    for layout in layouts:
        for name, count in Counter(map(key, layout.headings)).items():
            if count > 1 and name in FINDING_COLUMNS:
                raise ValueError(f"expected one column {name!r}, found {count}. Rename the others.")


def _one_eye(
    header: list[str], sample: list[list[str]], eye: Eye, options: TableOptions, needs: str
) -> tuple[dict[str, list[int]], list[str]]:
    """The columns for one eye's photo: its own, and else those that both eyes share."""
    own, shared = [""] * len(header), [""] * len(header)
    for column, heading in enumerate(header):
        sides = {eye_named(word) for word in words(heading)} - {None}
        if not sides:
            shared[column] = heading
        elif sides == {eye}:
            # Under a bare "Left" may stand a photo or a grade.
            is_grade = needs == "grade" and mostly_grades(_cells(sample, column))
            rest = " ".join(word for word in words(heading) if word != "eye" and not eye_named(word))
            own[column] = rest or ("grade" if is_grade else "image")
    found = {}
    for role in _ROLES[needs]:
        chosen = _chosen(options, role)
        if chosen and len(pair := chosen.split(",")) == len(EYES):
            found[role] = _columns(role, header, pair[EYES.index(eye)]) or _columns(role, shared, chosen)
        else:
            found[role] = _columns(role, own, chosen) or (_columns(role, shared, chosen) if role != "image" else [])
    if "patient" in found and not options.patient_column:  # such a row is a patient's, and so is its id
        found["patient"] = found["patient"] or _columns("patient", shared, "id")
    own_keys = {*map(key, own), *FINDING_COLUMNS}  # a finding for the whole row does not say which eye has it
    return found | {"eye": []}, [
        mine or ("" if key(ours) in own_keys else ours) for mine, ours in zip(own, shared, strict=True)
    ]


def _cells(sample: list[list[str]], column: int) -> list[str]:
    return [row[column] for row in sample if column < len(row) and row[column]]


def _holds_splits(cells: list[str]) -> bool:
    splits = set(map(split_named, cells))
    return len(cells) > 1 and None not in splits and splits != {"val"}  # "valid" alone may be a verdict


def _chosen(options: TableOptions, role: str) -> str | None:
    return getattr(options, f"{role}_column", None)


def _columns(role: str, headings: list[str], chosen: str | None) -> list[int]:
    if chosen and (exact := [column for column, heading in enumerate(headings) if heading == chosen.strip()]):
        return exact
    for rank in [key(chosen)] if chosen else _NAMES[role]:
        if columns := [column for column, heading in enumerate(headings) if key(heading) in rank.split()]:
            return columns
    return []


def _settled(found: dict[str, list[int]], header: list[str], options: TableOptions, needs: str) -> dict[str, int]:
    if needs == "grade" and len(found["visit"]) > 1 and not options.visit_column:  # no label depends on the visit
        found = found | {"visit": []}
    for role, columns in found.items():
        if (chosen := _chosen(options, role)) and not columns:
            raise ValueError(f"expected a column {chosen!r}, found {header}")
        if len(columns) > 1:
            can_choose = hasattr(options, f"{role}_column") and len({header[column] for column in columns}) > 1
            fix = f"Choose with --{role}-column" if can_choose else "Rename one"
            raise ValueError(f"expected one {role} column, found {[header[column] for column in columns]}. {fix}.")
    return {role: columns[0] for role, columns in found.items() if columns}
