"""A visit in plain words, for the patient's letter and the report to the record."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from retigrade.grades import FIRST_REFERABLE_GRADE, FIRST_SEVERE_GRADE
from retigrade.screening.result import EyeState
from retigrade.screening.visits import Visit

RESEARCH_NOTICE = "This result comes from Retigrade, which is research software and not a cleared medical device."
SCOPE_NOTICE = (
    "The photographs were checked for diabetic retinopathy only. Other eye diseases, such as glaucoma, cataract "
    "and macular degeneration, were not ruled out."
)

_GRADES = (
    "No diabetic retinopathy was seen.",
    "Mild diabetic retinopathy: a few small changes in the blood vessels.",
    "Moderate diabetic retinopathy: some blood vessels are damaged or leaking.",
    "Severe diabetic retinopathy: many blood vessels are damaged.",
    "Proliferative diabetic retinopathy: the advanced stage, in which fragile new blood vessels grow.",
)
_OEDEMA = {
    True: "Swelling at the centre of the retina (macular oedema) is suspected.",
    False: "No sign of swelling at the centre of the retina (macular oedema).",
    None: "Swelling at the centre of the retina (macular oedema) was not assessed.",
}


class NextStep(NamedTuple):
    """What the patient should do, in a few words and in full."""

    headline: str
    advice: str


_NEXT_STEPS = {
    "urgent": NextStep(
        "See an eye specialist urgently",
        "There are signs of changes that can threaten your sight, even if you see well now. Treatment works best when "
        "it starts early. Contact the clinic today to arrange an examination as soon as possible.",
    ),
    "refer": NextStep(
        "See an eye specialist",
        "Your eyes need a closer look than photographs can give, even if you see well now. Contact the clinic to "
        "arrange an examination by an eye specialist.",
    ),
    "retake": NextStep(
        "New photographs are needed",
        "Your screening is not complete, so this is not an all-clear. Contact the clinic to have the photographs taken "
        "again. If an eye still cannot be graded, you need an examination by an eye specialist.",
    ),
    "routine": NextStep(
        "Continue with routine screening",
        "This screening found no need to see an eye specialist now. Come to your next screening, usually in about a "
        "year. Keeping your blood sugar and blood pressure under control helps to protect your eyes.",
    ),
}


def next_step(visit: Visit) -> NextStep:
    """The visit's action, as advice to the patient."""
    return _NEXT_STEPS["urgent" if visit.decision.urgent else visit.decision.action]


def checked_notice(checked_by: str | None) -> str:
    """Whether a person has checked the result, and who."""
    if checked_by:
        return f"A person has checked this result: {checked_by}."
    return "This result has not been checked by a person."


def eye_findings(eye: EyeState) -> Iterator[str]:
    """Sentences on one eye, the main finding first."""
    if not eye.photos:
        yield "No photograph is known to show this eye, so it was not assessed."
        return
    if eye.grade is not None:
        yield _GRADES[eye.grade]
    elif any(photo.plain_disease for photo in eye.photos):
        yield "This eye could not be graded, but a photograph shows signs of diabetic retinopathy."
    else:
        yield "This eye could not be graded from the photographs."
    if eye.oedema or eye.grade is not None:
        yield _OEDEMA[eye.oedema]
    if has_scars := any(photo.laser_scars for photo in eye.photos):
        yield "There may be scars from earlier laser treatment."
    if eye.grade is None or eye.action != "refer":
        return
    if eye.grade < FIRST_SEVERE_GRADE and any(photo.urgent for photo in eye.photos):
        yield "The changes may be more advanced than this."
    elif eye.grade < FIRST_REFERABLE_GRADE and not (eye.oedema or has_scars):
        yield "This eye is referred as a precaution."


def unknown_eye(visit: Visit) -> EyeState:
    """The photos that are not known to show either eye, with the findings of the most urgent."""
    if not (photos := tuple(photo for photo in visit.photos if photo.eye is None)):
        return EyeState()
    return EyeState(photos[0].status, photos[0].action, photos[0].grade, photos[0].oedema, photos)


def doubt(visit: Visit) -> str | None:
    """Why the action is sterner than either eye explains. The decision's own reasons may name other people's files."""
    eyes, action = (visit.left, visit.right), visit.decision.action
    explained = {eye.action if eye.photos else "retake" for eye in eyes}
    is_urgent = any(photo.decision.urgent for eye in eyes for photo in eye.photos)
    if action == "routine" or (action in explained and (is_urgent or not visit.decision.urgent)):
        return None
    if action == "retake":
        return "The clinic needs to check that the photographs are all yours, and that they show both eyes."
    return "The referral rests on a photograph that could not be matched for certain to you, or to one eye."


def personal_detail(visit: Visit, part: str) -> list[str]:
    """The different values that the visit's photos give for a field of their header, such as `patient_name`."""
    values = sorted(filter(None, (getattr(photo.acquisition.header, part) for photo in visit.photos)))
    return list({"".join(filter(str.isalnum, value.casefold())): value for value in values}.values())


def spoken_names(dicom_name: str) -> list[str]:
    """A DICOM name (family^given^middle^prefix^suffix) as it is read, in each script that `=` sets apart."""
    names = []
    for group in dicom_name.split("="):
        family, given, middle, prefix, suffix = (group + "^^^^").split("^")[:5]
        is_east_asian = any(unicodedata.east_asian_width(character) in "WH" for character in family)
        parts = (prefix, family, given, middle, suffix) if is_east_asian else (prefix, given, middle, family, suffix)
        names.append(" ".join(" ".join(parts).split()))
    return [name for name in dict.fromkeys(names) if name]
