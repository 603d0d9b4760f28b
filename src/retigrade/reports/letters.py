"""A one-page letter for each visit."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path

from retigrade.errors import UnreadablePhotoError
from retigrade.files import FolderKind, output_folder
from retigrade.grades import GRADE_LABELS, Eye
from retigrade.photos.header import as_date
from retigrade.photos.prepare import reduction_for
from retigrade.photos.read import PhotoSource, open_picture
from retigrade.progress import counted, log, track
from retigrade.reports import letter_words as words
from retigrade.reports.letter_fonts import Sheet
from retigrade.reports.pictures import as_jpeg
from retigrade.screening.result import EyeState
from retigrade.screening.visits import Visit

#: Letters of earlier runs stay: each name is one visit's.
LETTERS = FolderKind("letters")

# In millimetres. All of it also fits US Letter paper, which is 18 mm shorter.
_MARGIN, _WIDTH, _GAP, _LABEL_WIDTH, _PICTURE_HEIGHT, _NOTICES_TOP = 20, 170, 8, 30, 52, 240
_ROOM_FOR_FINDINGS = 64
_PICTURE_PIXELS = 400
_LONGEST_DETAIL = 100
_COLOURS = {"refer": (176, 32, 32), "retake": (158, 92, 0), "routine": (22, 104, 62)}
_INK, _GREY = (20, 20, 20), (90, 90, 90)


def letter_pdf(visit: Visit, checked_by: str | None = None, pictures: Mapping[Eye, PhotoSource] | None = None) -> bytes:
    """The patient's letter. `checked_by` names whoever checked the result; `pictures` gives a photo of each eye.

    A picture that cannot be read is left out. A character that no font has is shown by its number, which the letter
    says, and a warning is logged.
    """
    sheet = Sheet()
    sheet.set_title("Diabetic eye screening result")
    sheet.set_creator("Retigrade")
    sheet.set_lang("en")
    sheet.c_margin = 0
    sheet.set_y(16)
    sheet.set_text_color(_INK)
    sheet.say("Your diabetic eye screening result", 18, left=_MARGIN, width=_WIDTH, bold=True)
    sheet.ln(3)
    _identify(sheet, visit)
    _next_step(sheet, visit)
    top, bottoms = sheet.y, []
    width = (_WIDTH - _GAP) / 2
    # As one faces the patient, which is how eye clinics lay them out.
    eyes: tuple[tuple[Eye, EyeState], ...] = (("right", visit.right), ("left", visit.left))
    for column, (eye, state) in enumerate(eyes):
        sheet.set_y(top)
        _eye(sheet, eye, state, (pictures or {}).get(eye), _MARGIN + column * (width + _GAP), width)
        bottoms.append(sheet.y)
    sheet.set_y(max(bottoms) + 2)
    if (unknown := words.unknown_eye(visit)).photos:
        found = " ".join(words.eye_findings(unknown))
        sheet.say(f"One photograph could be of either eye. {found}", left=_MARGIN, width=_WIDTH)
    sheet.set_y(max(sheet.y + 2, _NOTICES_TOP))
    _notices(sheet, checked_by)
    if sheet.unprintable:
        characters = counted(len(sheet.unprintable), "character")
        log.warning("The letter for %r shows %s by number, as no font has them", visit.patient, characters)
    return bytes(sheet.output())


def write_letters(visits: Iterable[Visit], folder: Path) -> list[Path]:
    """Write each visit's letter, with the photos that its results name, and return the files.

    A photo that has no patient gets one only if it is a referral. Raises RetigradeError as `output_folder` does.
    """
    visits = list(visits)
    wanted = {_file_name(visit): visit for visit in visits if visit.patient or visit.decision.action == "refer"}
    with output_folder(folder, LETTERS) as staged:
        for name, visit in track(wanted.items(), len(wanted), "Writing letters"):
            (staged / name).write_bytes(letter_pdf(visit, pictures=dict(_pictures(visit))))
    if left_out := len(visits) - len(wanted):
        log.warning("No letter for %s with no patient: use --ids or --name-pattern", counted(left_out, "photo"))
    return [folder / name for name in wanted]


def _file_name(visit: Visit) -> str:
    """The digest keeps apart two people who share an id, also from one run to the next."""
    photo = visit.photos[0]
    parts = (visit.patient, visit.name) if visit.patient else ("unplaced", Path(photo.file or "").stem)
    plain = [re.sub(r"[^\w-]+", "-", part).strip("-")[:28] for part in parts if part]
    key = visit.key or os.path.realpath(photo.file or "")
    return "_".join([*filter(None, plain), hashlib.sha256(os.fsencode(key)).hexdigest()[:8]]) + ".pdf"


def _pictures(visit: Visit) -> Iterator[tuple[Eye, str]]:
    for state in (visit.left, visit.right):
        if (shown := state.shown) and shown.eye and shown.file:
            yield shown.eye, shown.file


def _identify(sheet: Sheet, visit: Visit) -> None:
    names, births = (words.personal_detail(visit, part) for part in ("patient_name", "birth_date"))
    disagree = ["The photographs disagree: the clinic needs to check whose they are"]
    details = {
        "Name": disagree if len(names) > 1 else [spoken for name in names for spoken in words.spoken_names(name)][:3],
        "Date of birth": disagree if len(births) > 1 else [as_date(birth) or birth for birth in births],
        "Patient ID": [visit.patient or f"Not known. The photograph is {Path(visit.photos[0].file or '').name}"],
        "Source": [source] if (source := _source(visit)) else [],
        "Visit": [visit.name] if visit.name else [],
        "Letter written": [date.today().isoformat()],
    }
    for label, values in details.items():
        if values:
            top = sheet.y
            sheet.set_text_color(_GREY)
            sheet.say(label, 11, left=_MARGIN, width=_LABEL_WIDTH)
            sheet.set_y(top)
            sheet.set_text_color(_INK)
        for value in values:
            sheet.say(_clipped(value), 11, left=_MARGIN + _LABEL_WIDTH, width=_WIDTH - _LABEL_WIDTH)
    if sheet.unprintable:
        warning = "Some characters could not be printed, and are shown by their numbers in square brackets."
        sheet.say(warning, 9, left=_MARGIN, width=_WIDTH, bold=True)


def _source(visit: Visit) -> str | None:
    """Whose numbering the id follows: two clinics may each have a patient 10."""
    known = [photo.acquisition for photo in visit.photos]
    if all(photo.is_only_named for photo in known):
        return "/".join(known[0].folder.split("/")[-2:])
    return next(filter(None, (photo.source or photo.header.issuer for photo in known)), None)


def _next_step(sheet: Sheet, visit: Visit) -> None:
    step, colour, top = words.next_step(visit), _COLOURS[visit.decision.action], sheet.y + 5
    left, width = _MARGIN + 4, _WIDTH - 8
    sheet.set_y(top + 3)
    sheet.set_text_color(colour)
    sheet.say(f"Next step: {step.headline[0].lower()}{step.headline[1:]}", 14, left=left, width=width, bold=True)
    sheet.set_text_color(_INK)
    for paragraph in filter(None, (step.advice, words.doubt(visit))):
        sheet.ln(1)
        sheet.say(paragraph, 11, left=left, width=width)
    sheet.set_draw_color(colour)
    sheet.set_line_width(0.6)
    sheet.rect(_MARGIN, top, _WIDTH, sheet.y + 3 - top)
    sheet.ln(8)


def _eye(sheet: Sheet, eye: Eye, state: EyeState, photo: PhotoSource | None, left: float, width: float) -> None:
    sheet.say(f"{eye.capitalize()} eye", 12, left=left, width=width, bold=True)
    sheet.ln(1)
    if photo is not None:
        try:
            picture = open_picture(photo)
            pixels = picture.reduced(reduction_for(picture.short_side, _PICTURE_PIXELS))
        except UnreadablePhotoError:
            pass
        else:
            # A crowded page takes the room from the pictures.
            height = min(
                _PICTURE_HEIGHT, _NOTICES_TOP - _ROOM_FOR_FINDINGS - sheet.y, width * pixels.shape[0] / pixels.shape[1]
            )
            if height > 10:
                sheet.image(io.BytesIO(as_jpeg(pixels)), left, sheet.y, h=height, alt_text=f"The {eye} retina")
                sheet.ln(height + 2)
    for sentence in words.eye_findings(state):
        sheet.say(sentence, left=left, width=width)
        sheet.ln(1)
    if state.grade is not None:
        sheet.set_text_color(_GREY)
        sheet.say(f"For your doctor: ICDR {state.grade}, {GRADE_LABELS[state.grade]}", 9, left=left, width=width)
        sheet.set_text_color(_INK)


def _notices(sheet: Sheet, checked_by: str | None) -> None:
    sheet.set_draw_color(_GREY)
    sheet.set_line_width(0.2)
    sheet.line(_MARGIN, sheet.y, _MARGIN + _WIDTH, sheet.y)
    sheet.ln(2)
    sudden = "If your sight suddenly gets worse, or you see flashes, a shadow or many new floaters, seek care at once."
    sheet.say(sudden, 9, left=_MARGIN, width=_WIDTH, bold=True)
    for notice in (
        words.checked_notice(checked_by and _clipped(checked_by)),
        words.RESEARCH_NOTICE,
        words.SCOPE_NOTICE,
    ):
        sheet.ln(1)
        sheet.say(notice, 9, left=_MARGIN, width=_WIDTH)


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}... (cut short)"
