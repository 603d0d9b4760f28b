import io
import re
import shutil
import stat
import subprocess
import unicodedata

import pytest
from pypdf import PdfReader
from samples import RETINA

from retigrade.datasets.acquisition import Acquisition
from retigrade.photos.header import Header
from retigrade.photos.read import open_picture
from retigrade.reports import letters
from retigrade.reports.letter_fonts import Sheet
from retigrade.reports.letter_words import spoken_names
from retigrade.reports.letters import letter_pdf, write_letters
from retigrade.screening.result import Result
from retigrade.screening.visits import group_visits

UNGRADABLE = {"status": "ungradable", "grade": None, "fault": "too dark"}


def photo(eye, patient="P1", name=None, folder="", **findings):
    origins = {"patient": "name" if folder else "header"} if patient else {}
    header = Header(patient=None if folder else patient, patient_name=name, birth_date="19600102")
    known = Acquisition(patient=patient, eye=eye, visit="2026-01-05", origins=origins, header=header, folder=folder)
    return Result(**{"file": str(RETINA), "model": "m", "status": "graded", "grade": 0} | findings, acquisition=known)


def visit(left=None, right=None, **who):
    return group_visits([photo("left", **who, **left or {}), photo("right", **who, **right or {})])[0]


def text_of(pdf):
    (page,) = PdfReader(io.BytesIO(pdf)).pages
    return " ".join(page.extract_text().split())


@pytest.mark.parametrize(
    ("left", "said"),
    [
        ({}, ["continue with routine screening", "No diabetic retinopathy was seen"]),
        ({"grade": 2, "oedema": False}, ["see an eye specialist Your", "Moderate diabetic", "No sign of swelling"]),
        ({"grade": 4}, ["see an eye specialist urgently", "Proliferative diabetic"]),
        ({"grade": 1, "oedema": True}, ["see an eye specialist Your", "(macular oedema) is suspected"]),
        ({"grade": 1, "chosen_action": "refer"}, ["see an eye specialist Your", "as a precaution"]),
        (UNGRADABLE, ["new photographs are needed", "still cannot be graded, you need an examination"]),
        (UNGRADABLE | {"plain_disease": True}, ["see an eye specialist Your", "could not be graded, but"]),
    ],
)
def test_a_letter_gives_the_next_step_the_findings_and_its_limits(left, said):
    text = text_of(letter_pdf(visit(left)))
    for words in [*said, "research software", "has not been checked by a person", "were not ruled out", "P1"]:
        assert words in text
    assert "No diabetic retinopathy was seen" in text[text.index("Right eye") : text.index("Left eye")]


def test_a_letter_names_who_checked_it():
    text = text_of(letter_pdf(visit(), "Grader {nb} **A**"))
    assert "A person has checked this result: Grader {nb} **A**." in text
    assert "not been checked" not in text


def test_a_referral_that_neither_eye_explains_says_why():
    (found,) = group_visits([photo("left"), photo("right"), photo(None, grade=3)])
    text = text_of(letter_pdf(found))
    assert "could not be matched for certain" in text
    assert "could be of either eye. Severe diabetic retinopathy" in text


@pytest.mark.parametrize(
    "name",
    [
        *("Nguyễn Łódź", "Иванов", "Διονυσιος", "محمد علي", "گل‌ناز", "שרון", "क्षितिज", "শ্রী", "ஸ்ரீ", "สมศักดิ์"),
        *("王小東", "やまだ ﾀﾛｳ", "홍길동", "ሰላም", "Արամ", "ნინო", "မြင့်", "សុខ"),
    ],
)
def test_names_in_any_main_script_have_all_their_glyphs(name):
    sheet = Sheet()
    sheet.say(name, left=20, width=170)
    assert not sheet.unprintable
    assert not any(font.missing_glyphs for font in sheet.fonts.values())
    letters = {character for character in name if unicodedata.category(character) in ("Lo", "Ll", "Lu")}
    assert letters <= set(unicodedata.normalize("NFC", text_of(bytes(sheet.output()))))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
def test_arabic_is_joined_and_runs_from_the_right():
    sheet = Sheet()
    sheet.say("ببب علي", left=20, width=170)
    forms = {glyph.glyph_name for glyph, _ in sheet.current_font.subset.items() if glyph and 0x628 in glyph.unicode}
    assert len(forms) == 3
    boxes = subprocess.run(["pdftotext", "-bbox", "-", "-"], input=sheet.output(), capture_output=True, check=True)
    starts = {min(word): float(x) for x, word in re.findall(r'xMin="([\d.]+)".*>(.+)</word>', boxes.stdout.decode())}
    assert starts["ب"] > starts["ع"]


def test_a_character_that_no_font_has_is_never_dropped_silently(caplog):
    text = text_of(letter_pdf(visit(name="𠮷田^太郎")))
    assert "[U+20BB7]" in text
    assert "could not be printed" in text
    assert "no font has them" in caplog.text


def test_dicom_names_are_set_in_their_spoken_order():
    assert spoken_names("Yamada^Tarou=山田^太郎=") == ["Tarou Yamada", "山田 太郎"]
    assert spoken_names("Family^Given^Middle^Dr^Jr") == ["Dr Given Middle Family Jr"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
def test_the_fullest_letter_fits_on_us_letter_paper_too():
    worst = {"grade": 2, "oedema": True, "laser_scars": True, "urgent": True}
    name = "=".join(letter * 31 + "^" + letter * 32 for letter in "WЖ山")
    (full,) = group_visits(photo(eye, "W" * 300, name, **worst) for eye in ("left", "right", None))
    pdf = letter_pdf(full, "W" * 300, {"left": RETINA, "right": RETINA})
    boxes = subprocess.run(["pdftotext", "-bbox", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    assert b">out.<" in boxes
    assert max(map(float, re.findall(rb'yMax="([\d.]+)"', boxes))) < 11 * 72


def test_a_folder_of_letters_keeps_namesakes_apart_and_earlier_letters(tmp_path, caplog):
    namesakes = [photo(eye, "../10", folder=folder) for folder in "ab" for eye in ("left", "right")]
    unplaced = [photo(None, None, grade=3, file="x.jpg"), photo(None, None, file="y.jpg")]
    earlier = write_letters([visit()], tmp_path / "letters")
    for _ in range(2):
        written = write_letters(group_visits(namesakes + unplaced), tmp_path / "letters")
    assert sorted((tmp_path / "letters").glob("*.pdf")) == sorted(earlier + written)
    assert [path.name[:-13] for path in written] == ["10_2026-01-05", "10_2026-01-05", "unplaced_x"]
    assert PdfReader(written[0]).pages[0].get_contents().get_data().count(b" Do") == 2
    assert [re.search(r"Source (\w+)", text_of(path.read_bytes()))[1] for path in written[:2]] == ["a", "b"]
    assert stat.S_IMODE(written[0].stat().st_mode) == 0o600
    assert "No letter for 1 photo with no patient" in caplog.text


def test_a_letter_shows_the_photo_that_decides_not_the_one_that_was_retaken(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(letters, "open_picture", lambda file: opened.append(file) or open_picture(RETINA))
    retaken = photo("left", file="retaken.jpg", replaceable=True, view="disc", **UNGRADABLE)
    good = photo("left", file="good.jpg", view="disc")
    unsettled = photo("left", file="unsettled.jpg", **UNGRADABLE)
    write_letters(group_visits([retaken, good, unsettled]), tmp_path)
    assert opened == ["unsettled.jpg"]
