"""A visit as a DICOM structured report."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Self

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from retigrade.clinic.dicom import codes
from retigrade.clinic.dicom.subject import Attributes, Earlier, as_dataset
from retigrade.clinic.store import StoredVisit
from retigrade.grades import Eye
from retigrade.reports import letter_words as words
from retigrade.screening.result import EyeState, Result

REPORT_CLASS = uid.EnhancedSRStorage

_PRODUCT, _VERSION = "Retigrade", version("retigrade")
# Of the software, and so the same at every clinic; made from a UUID (PS3.5, B.2).
_DEVICE_UID = "2.25.55816656568070173703098538916456774915"
_SERIES_NUMBER = 9000  # after the camera's
_WITHDRAWN = (
    "The earlier result is withdrawn, because its photographs were moved to another patient or visit, or set aside. "
    "Do not rely on it. This report holds no result, and is not an all-clear."
)
_CONTAINS, _CONTEXT, _MODIFIER = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD"


@dataclass(frozen=True)
class _Photo:
    study_uid: str
    series_uid: str
    class_uid: str
    instance_uid: str


@dataclass(frozen=True)
class _Section:
    eye: Eye | None
    finding: Code
    oedema: bool | None
    sentences: tuple[str, ...]
    #: One that is not DICOM can only be named, by its file.
    photos: tuple[_Photo | str, ...]


@dataclass(frozen=True)
class Statement:
    """All that a report says, apart from when it was written and what it replaces."""

    subject: Attributes
    action: Code
    conclusion: str
    sections: tuple[_Section, ...] = ()
    models: tuple[str, ...] = ()
    checked_by: tuple[str, ...] = ()
    checked_at: str = ""
    comments: tuple[str, ...] = ()

    @classmethod
    def of(cls, stored: StoredVisit, subject: Attributes) -> Self:
        """What a visit's report says now."""
        visit = stored.visit
        sections = [_eye_section("right", visit.right), _eye_section("left", visit.left)]
        if (unknown := words.unknown_eye(visit)).photos:
            sections.append(_eye_section(None, unknown))
        step = words.next_step(visit)
        comments = {
            "Graders disagree. The most cautious review stands until arbitration.": stored.disputed,
            "A photograph also came under another patient's id: check whose it is.": any(
                photo.in_conflict for photo in stored.photos
            ),
        }
        return cls(
            subject,
            codes.ACTIONS["urgent" if visit.decision.urgent else visit.decision.action],
            " ".join(filter(None, (f"{step.headline}.", step.advice, words.doubt(visit)))),
            tuple(sections),
            tuple(sorted({photo.model for photo in visit.photos})),
            stored.checked_by,
            f"{stored.checked_at:%Y%m%d%H%M%S%z}" if stored.checked_by else "",
            tuple(comment for comment, applies in comments.items() if applies),
        )

    @classmethod
    def withdrawing(cls, earlier: Earlier) -> Self:
        """For a patient who is left with none of the photos that `earlier` was about."""
        return cls(earlier.subject, codes.ACTIONS["withdrawn"], _WITHDRAWN)

    @property
    def digest(self) -> str:
        """Equal for two statements that say the same."""
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()


def write_report(statement: Statement, replaces: Earlier | None) -> tuple[bytes, Earlier]:
    """A new report as a DICOM file, and what its successor will need to know of it."""
    subject, study_uid = statement.subject, statement.subject["StudyInstanceUID"]
    in_same_study = replaces and replaces.subject["StudyInstanceUID"] == study_uid
    series_uid = replaces.series_uid if replaces and in_same_study else uid.generate_uid(None)
    this = Earlier(
        subject, series_uid, uid.generate_uid(None), replaces.number + 1 if replaces else 1, statement.digest
    )
    photos = [photo for section in statement.sections for photo in section.photos if isinstance(photo, _Photo)]
    # highdicom takes the patient and the study from the first piece of evidence, and insists on one.
    own = next((photo for photo in photos if photo.study_uid == study_uid), None)
    first = as_dataset(subject)
    first.update(_reference(own or _as_reference(this)))
    root = sr.ContainerContentItem(codes.REPORT, is_content_continuous=False)
    root.ContentSequence = sr.ContentSequence([_text(codes.COMMENT, words.RESEARCH_NOTICE)])
    report = sr.EnhancedSR(
        evidence=[first, *map(_reference, photos)],
        content=root,
        series_instance_uid=series_uid,
        series_number=_SERIES_NUMBER,
        sop_instance_uid=this.instance_uid,
        instance_number=this.number,
        manufacturer=_PRODUCT,
        software_versions=_VERSION,
        series_description="Diabetic eye screening (research software)",
        is_complete=True,
        is_final=bool(statement.checked_by),
        previous_versions=[_reference(_as_reference(replaces))] if replaces else None,
        coding_schemes=[CodingSchemeIdentificationItem(codes.PRIVATE_SCHEME, "Retigrade's own codes")],
        specific_character_set=None if str(statement).isascii() else "ISO_IR 192",
    )
    # Only now: highdicom's copying and searching of the whole tree would double the time.
    report.ContentSequence = _content(statement)
    if not own:
        del report.CurrentRequestedProcedureEvidenceSequence
    if statement.checked_by:  # highdicom would take only one person, and the time of writing for that of checking
        report.VerificationFlag = "VERIFIED"
        report.VerifyingObserverSequence = [_verifier(name, statement) for name in statement.checked_by]
    file = io.BytesIO()
    report.save_as(file, enforce_file_format=True)
    return file.getvalue(), this


def _eye_section(eye: Eye | None, state: EyeState) -> _Section:
    not_graded = codes.NOT_GRADED["ungradable" if state.photos else "missing"]
    finding = not_graded if state.grade is None else codes.GRADES[state.grade]
    oedema = state.oedema if state.oedema or state.grade is not None else None
    faults = sorted({f"({photo.fault})" for photo in state.photos if photo.fault and state.grade is None})
    return _Section(eye, finding, oedema, (*words.eye_findings(state), *faults), _cited(state.photos))


def _cited(photos: Sequence[Result]) -> tuple[_Photo | str, ...]:
    cited: set[_Photo | str] = set()
    for photo in photos:
        header = photo.acquisition.header
        uids = [header.study_uid, header.series_uid, header.sop_class_uid, header.instance_uid]
        cited.add(_Photo(*map(str, uids)) if all(uids) else (photo.file or "").rpartition("/")[2])
    return tuple(sorted(cited, key=str))


def _as_reference(report: Earlier) -> _Photo:
    return _Photo(report.subject["StudyInstanceUID"], report.series_uid, REPORT_CLASS, report.instance_uid)


def _reference(instance: _Photo) -> Dataset:
    reference = Dataset()
    reference.StudyInstanceUID, reference.SeriesInstanceUID = instance.study_uid, instance.series_uid
    reference.SOPClassUID, reference.SOPInstanceUID = instance.class_uid, instance.instance_uid
    return reference


def _verifier(name: str, statement: Statement) -> Dataset:
    verifier = Dataset()
    verifier.VerifyingObserverName = _person_name(name)
    verifier.VerifyingOrganization = statement.subject["InstitutionName"] or "Not stated"
    verifier.VerificationDateTime = statement.checked_at
    verifier.VerifyingObserverIdentificationCodeSequence = []
    return verifier


def _person_name(typed: str) -> str:
    """As one component, since nothing says which part is the family name."""
    plain = " ".join(re.sub(r"[\\^=\x00-\x1f\x7f]", " ", typed).split())
    return plain.encode()[:63].decode(errors="ignore").strip() + "^"


def _content(statement: Statement) -> sr.ContentSequence:
    checked = words.checked_notice(", ".join(statement.checked_by))
    comments = (checked, *statement.comments, words.RESEARCH_NOTICE, words.SCOPE_NOTICE)
    items = [
        *_observers(statement),
        sr.CodeContentItem(codes.RECOMMENDATION, statement.action, _CONTAINS),
        _text(codes.CONCLUSION, statement.conclusion),
        *map(_findings, statement.sections),
        *(_text(codes.COMMENT, comment) for comment in comments),
    ]
    return sr.ContentSequence(items)


def _observers(statement: Statement) -> Iterator[sr.ContentItem]:
    yield sr.CodeContentItem(codes.OBSERVER_TYPE, codes.DEVICE, _CONTEXT)
    yield sr.UIDRefContentItem(codes.DEVICE_UID, _DEVICE_UID, _CONTEXT)
    yield _text(codes.DEVICE_NAME, _PRODUCT, _CONTEXT)
    for name in statement.checked_by:
        yield sr.CodeContentItem(codes.OBSERVER_TYPE, codes.PERSON, _CONTEXT)
        yield sr.PnameContentItem(codes.PERSON_NAME, _person_name(name), _CONTEXT)
    if statement.models:
        yield _text(codes.ALGORITHM_NAME, _PRODUCT, _MODIFIER)
        yield _text(codes.ALGORITHM_VERSION, f"{_VERSION}, model {' and '.join(statement.models)}", _MODIFIER)


def _findings(section: _Section) -> sr.ContainerContentItem:
    site = sr.CodeContentItem(codes.FINDING_SITE, codes.EYE, _MODIFIER)
    if section.eye:
        side = sr.CodeContentItem(codes.LATERALITY, codes.SIDES[section.eye], _MODIFIER)
        site.ContentSequence = sr.ContentSequence([side])
    items = [
        site,
        sr.CodeContentItem(codes.FINDING, section.finding, _CONTAINS),
        sr.CodeContentItem(codes.MACULAR_OEDEMA, codes.PRESENCE[section.oedema], _CONTAINS),
        # A viewer may not show the site's modifier, so the words name the eye too.
        _text(codes.FINDING, f"{(section.eye or 'unknown').capitalize()} eye: {' '.join(section.sentences)}"),
    ]
    for photo in section.photos:
        if isinstance(photo, str):
            items.append(_text(codes.COMMENT, f"From the file {photo}"))
        else:
            items.append(
                sr.ImageContentItem(codes.SOURCE_IMAGE, photo.class_uid, photo.instance_uid, None, None, _CONTAINS)
            )
    container = sr.ContainerContentItem(codes.FINDINGS, is_content_continuous=False, relationship_type=_CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _text(name: Code, text: str, relationship: str = _CONTAINS) -> sr.TextContentItem:
    return sr.TextContentItem(name, re.sub(r"[\x00-\x1f\x7f]", " ", text), relationship)
