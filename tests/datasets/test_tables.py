import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import as_dicom, drawn_eye

from retigrade import TableOptions
from retigrade.datasets.load import load_data
from retigrade.datasets.records import grade_counts
from retigrade.errors import DataError

EXPECTED = {"007.jpg": 0, "Zoë.PNG": 2, "10_left.jpeg": 4}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    touch(folder, "photos/007.jpg", "photos/Zoë.PNG", "photos/more/10_left.jpeg")
    return folder


def load(folder, text, encoding="utf-8", **options):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return load_data(folder / "labels.csv", TableOptions(**options))


def grades(dataset):
    return {photo.path.name: photo.grade for photo in dataset.photos}


@given(
    separator=st.sampled_from([",", ";", "\t", "|", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Screening; spring, 2026"], [""]]]),
    header=st.sampled_from(
        [("image", "grade"), ("ID_CODE", "Diagnosis"), ("Image name", "Retinopathy grade"), ("image", "level")]
    ),
    names=st.sampled_from(
        [
            ("007", "Zoë", "10_left"),
            ("7", "zoë.png", "more/10_left.jpeg"),
            ("photos\\007.jpg", "Zoë.jpg", "C:\\x\\photos\\more\\10_LEFT"),
        ]
    ),
    values=st.sampled_from(
        [
            ("0", "2", "4"),
            ("0.0", "2.0", " 4 "),
            ("No DR", "Moderate NPDR", "PDR"),
            ("No_DR", "2 - moderate", "Proliferate_DR"),
        ]
    ),
    padding=st.sampled_from([[], [""]]),
)
def test_tables_as_people_keep_them(folder, separator, newline, encoding, title, header, names, values, padding):
    rows = [[*padding, *row, *padding] for row in (header, *zip(names, values, strict=True), ("", ""))]
    assert grades(load(folder, newline.join(map(separator.join, title + rows)), encoding)) == EXPECTED


def test_a_workbook_with_notes_and_a_title(folder):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Grades")
    for row in (
        ["Clinic"],
        [],
        [None, "Photo", "Grade", "MRN"],
        [None, 7, 0, "0042"],
        [None, "Zoë", 2.0, 9],
        [None, "10_left", "PDR"],
    ):
        sheet.append(row)
    book.save(folder / "labels.xlsx")
    dataset = load_data(folder / "labels.xlsx")
    assert grades(dataset) == EXPECTED
    assert [(photo.patient, photo.eye) for photo in dataset.photos] == [("0042", None), ("9", None), ("10", "left")]
    book.copy_worksheet(sheet)
    book.save(folder / "labels.xlsx")
    with pytest.raises(DataError, match="--sheet"):
        load_data(folder / "labels.xlsx")
    assert grades(load_data(folder / "labels.xlsx", TableOptions(sheet="Grades"))) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "007.jpg 0\nZoë.PNG 5\n10_left.jpeg 4\n",
        "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable\n007.jpg,0,0,1\nZoë.png,,,0\n10_left,4,1,1\n",
    ],
    ids=["DDR", "Messidor-2"],
)
def test_ungradable_photos_have_no_grade(folder, text):
    assert grades(load(folder, text)) == EXPECTED | {"Zoë.PNG": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,grade\n007,1\n\nZoë,5\n", r"labels.csv, row 4: expected an ICDR grade.*found '5'.*--grade-map"),
        ("007.jpg 1\nZoë.PNG 5\n", "row 2: expected an ICDR grade"),
        ("image,grade\n007,R1\n", "found 'R1'"),
        ("image,grade\n007,2.5\n", "found '2.5'"),
        ("image,grade\n007,-1\n", "found '-1'"),
        ("image,grade\n007,NPDR\n", "found 'NPDR'"),
        ("image,grade\n007,No PDR\n", "found 'No PDR'"),
        ("image,grade\n007,2,0\n", "row 2: expected 2 cells, found 3"),
        ("image,grade\n007,1\n007.jpg,2\n", "row 3: expected one grade.*row 2"),
        ("image,grade,level\n007,1,2\n", "--grade-column"),
        ("snap,verdict\n007,1\n", r"row 1: expected a header.*found \['snap', 'verdict'\]"),
        ("image,grade,split\n007,1,tset\n", "row 2: expected a split"),
        ("image,grade\n" + "".join(f"x{n},{n % 4 + 1}\n" for n in range(40)), "may be another scale"),
        ("image,grade\n" + "".join(f"x{n},{n % 2}\n" for n in range(40)), "may be another scale"),
        ("", "empty"),
    ],
)
def test_what_is_unclear_is_never_guessed(folder, text, message):
    with pytest.raises(DataError, match=message):
        load(folder, text)


def test_a_patient_cell_merged_over_two_rows_counts_for_both(folder):
    book = openpyxl.Workbook()
    for row in (["patient", "image", "grade"], ["A", "007", 0], [None, "Zoë", 2]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(folder / "merged.xlsx")
    assert [photo.patient for photo in load_data(folder / "merged.xlsx").photos] == ["A", "A"]


def test_named_columns_and_a_mapped_scale(folder):
    text = "snap,first,final\n007,R1,R0\nZoë,R1,r2\n10_left,R1,R3\n"
    options = {"image_column": "Snap", "grade_column": "final"}
    assert grades(load(folder, text, grade_map={"R0": 0, "R2": 2, "R3": 4}, **options)) == EXPECTED
    with pytest.raises(DataError, match=r"row 4.*found 'R3'"):
        load(folder, text, grade_map={"R0": 0, "R2": 2}, **options)


def test_a_name_never_borrows_another_folders_photo(tmp_path):
    touch(tmp_path, "ann/left.jpg", "bob/left.jpg", "bob/right.jpg")
    dataset = load(tmp_path, "image,grade\nann/left,0\nann/right,4\n")
    assert [photo.path for photo in dataset.photos] == [tmp_path / "ann/left.jpg"]
    assert (len(dataset.missing), len(dataset.unlisted)) == (1, 2)
    with pytest.raises(DataError, match="to name one photo"):
        load(tmp_path, "image,grade\nleft,0\n")


def test_patient_and_eye_come_from_dicom(tmp_path):
    (tmp_path / "1.2.840.7").write_bytes(as_dicom(drawn_eye(0), PatientID="A9", Laterality="R"))
    (photo,) = load(tmp_path, "image,grade\n1.2.840.7,3\n").photos
    assert (photo.patient, photo.eye) == ("A9", "right")


def test_grade_folders_go_by_name_not_by_order(tmp_path):
    touch(tmp_path, "Mild/b.jpg", "Moderate/c.jpg", "No_DR/a.jpg", "Proliferate_DR/e.jpg", "test/3/d.jpg")
    dataset = load_data(tmp_path)
    assert grades(dataset) == {"a.jpg": 0, "b.jpg": 1, "c.jpg": 2, "d.jpg": 3, "e.jpg": 4}
    assert [photo.path.name for photo in dataset.photos if photo.split == "test"] == ["d.jpg"]
    touch(tmp_path, "5/f.jpg")
    with pytest.raises(DataError, match="found '5'"):
        load_data(tmp_path)


def test_published_tables_agree_with_the_joined_one(real_data):
    joined = {photo.path: photo.grade for photo in load_data(real_data / "all.csv").photos}
    tables = [
        real_data / "aptos2019/train.csv",
        *real_data.glob("deepdrid/*.csv"),
        *real_data.glob("idrid/*Labels.csv"),
    ]
    published = load_data(tables)
    assert {photo.path: photo.grade for photo in published.photos} == joined
    assert (len(joined), published.missing, published.unlisted) == (5675, [], [])
    assert grade_counts(load_data(real_data / "camera/labels.csv").photos) == [5, 6, 5, 7, 6]
