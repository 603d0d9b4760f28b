"""Whose record, and which study in it, a visit's report belongs in."""

from dataclasses import dataclass, field

from pydicom import Dataset, config, dcmread
from pydicom.datadict import dictionary_VR
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM, validate_value

from retigrade.clinic.store import StoredPhoto, StoredVisit
from retigrade.photos.header import as_date
from retigrade.photos.read import read_header
from retigrade.reports.letter_words import personal_detail

#: Values by DICOM keyword: the patient's and the study's.
Attributes = dict[str, str]

_PERSON = {"IssuerOfPatientID": "issuer", "PatientName": "patient_name", "PatientBirthDate": "birth_date"}
_IDENTIFIERS = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID", "AccessionNumber")
_DETAILS = (
    *("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    *("ReferringPhysicianName", "InstitutionName"),
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "InstitutionName")


@dataclass(frozen=True)
class Earlier:
    """What is kept of a visit's latest report, to name it in the next."""

    subject: Attributes
    series_uid: str
    instance_uid: str
    number: int
    #: Of what it says.
    digest: str
    #: The photos that it rests on, by their ids in the store, each with a digest of its filing and reviews.
    basis: dict[str, str] = field(default_factory=dict)


def subject_of(stored: StoredVisit, earlier: Earlier | None) -> Attributes | None:
    """The study of the visit's first DICOM photo or, if no photo came in this patient's name, a new one.

    None if the patient is unknown, or was only guessed from a file's name: 10_left.jpg need not be the archive's
    patient 10.
    """
    if not stored.visit.patient:  # a photo that is set aside still has its old header
        return None
    for photo in sorted(stored.photos, key=lambda photo: (photo.in_conflict, photo.id)):
        if _came_in_this_name(photo):
            header = dcmread(photo.path, stop_before_pixels=True, force=True)
            return _cleaned({keyword: str(header.get(keyword) or "") for keyword in (*_IDENTIFIERS, *_DETAILS)})
    known = [photo.acquisition for photo in stored.photos]
    vouched = [photo for photo in known if photo.patient and photo.origins.get("patient") != "name"]
    if not vouched:
        return None
    subject = {"PatientID": vouched[0].patient or "", "StudyDate": stored.visit.name or ""}
    if all(photo.header_key in (None, photo.patient_key) for photo in known):
        for keyword, part in _PERSON.items():
            if len(values := personal_detail(stored.visit, part)) == 1:
                subject[keyword] = values[0]
    if earlier and is_same_patient(earlier.subject, subject):
        return earlier.subject
    return _cleaned(subject | {"StudyInstanceUID": generate_uid(None), "StudyDescription": "Diabetic eye screening"})


def is_same_patient(one: Attributes, other: Attributes) -> bool:
    """As an archive would judge it."""
    return all(one.get(keyword, "") == other.get(keyword, "") for keyword in ("PatientID", "IssuerOfPatientID"))


def as_dataset(subject: Attributes) -> Dataset:
    """With every attribute that a report must hold, even if empty."""
    dataset = Dataset()
    for keyword, value in subject.items():
        if value or keyword not in _OPTIONAL:
            setattr(dataset, keyword, value)
    return dataset


def _came_in_this_name(photo: StoredPhoto) -> bool:
    """A photo that was moved to this patient still lies in the other patient's study."""
    now = photo.acquisition.header
    if not (now.study_uid and now.patient and now.patient == photo.acquisition.patient):
        return False
    then = read_header(photo.path)
    return all(getattr(then, part) == getattr(now, part) for part in ("patient", "study_uid", *_PERSON.values()))


def _cleaned(subject: Attributes) -> Attributes:
    """The archive matches on identifiers, so they stay as they are. A malformed detail is left empty."""
    details = {keyword: _valid(keyword, subject.get(keyword, "")) for keyword in _DETAILS}
    return {keyword: subject.get(keyword, "") for keyword in _IDENTIFIERS} | details


def _valid(keyword: str, value: str) -> str:
    if keyword == "PatientSex":
        return value if value in ("M", "F", "O") else ""
    representation = dictionary_VR(keyword)
    try:
        if representation == "DA":
            DA(value := (as_date(value) or "").replace("-", ""))
        elif representation == "TM":
            TM(value := value.replace(":", ""))
        validate_value(representation, value, config.RAISE)
    except ValueError:
        return ""
    return value
