"""What a photo's file says about whose it is and when it was taken."""

import re
from dataclasses import dataclass

from retigrade.grades import Eye


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    """From DICOM; other files give at most the date, from Exif. None where the file does not say."""

    patient: str | None = None
    issuer: str | None = None
    patient_name: str | None = None
    birth_date: str | None = None
    eye: Eye | None = None
    #: YYYY-MM-DD.
    date: str | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    instance_uid: str | None = None
    sop_class_uid: str | None = None
    #: DICOM of a kind that holds no photograph, such as a report, a PDF or an OCT scan.
    is_document: bool = False


def as_date(text: str | None) -> str | None:
    """The day in a DICOM or Exif date. A camera whose clock was never set writes zeros."""
    day = re.match(r"([12]\d{3})\D?(\d\d)\D?(\d\d)", text or "")
    return "-".join(day.groups()) if day else None
