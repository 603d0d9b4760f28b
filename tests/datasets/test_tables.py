import re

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
OTHER_COLUMNS = ("patient", "eye", "visit", "source", "split", "group")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    touch(folder, "photos/007.jpg", "photos/Zoë.PNG", "photos/more/10_left.jpeg")
    return folder


def load(folder, text, saved_as="utf-8", **options):
    (folder / "labels.csv").write_bytes(text.encode(saved_as))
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
    text = newline.join(map(separator.join, title + rows))
    assert grades(load(folder, text, encoding, encoding="cp1252" if encoding == "cp1252" else None)) == EXPECTED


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
        ("image,grade\n" + "".join(f"x{n},0\n" for n in range(40)), "still to be filled in"),
        ("image,grade\n" + "".join(f"x{n},{n % 4}\n" for n in range(200)), r"only \[0, 1, 2, 3\].*--grade-map"),
        ("image,grade\n007,None\n", r"row 2.*'None'.*--grade-map None=0.*column 'grade'"),
        *((f"image,grade\n007,{cell}\n", f"row 2.*{re.escape(cell)}") for cell in ("#REF!", "#N/A", "#NULL!", "++")),
        *((f"image,grade\n007,{cell}\n", "row 2: expected an ICDR") for cell in ("mild?", ">moderate", "=B2")),
        *((f"image,grade,gradable\n007,1,{cell}\n", "row 2: expected gradable") for cell in ("None", "✓", "#N/A")),
        *((f"image,grade,{column}\n007,1,#N/A\n", f"row 2.*'{column}'") for column in OTHER_COLUMNS),
        ("image,grade,group\n007,1,None\n", "row 2: expected an id"),
        ("image,grade\n#REF!,1\n", "row 2.*spreadsheet error"),
        ("image,grade,eye\n007,1,1\n", "row 2.*--eye-map"),
        ("image,grade,patient\n007,1,A\n007,1,B\n", "listed twice, with patient"),
        ("image,Diagnosis,DR\n007,1,0\nZoë,2,4\n", r"\['Diagnosis', 'DR'\].*--grade-column"),
        ("image,Level,DR stage\n007,1,R0\nZoë,2,R3\n", "--grade-column"),
        ("image,grade,Final grade\n007,1,1\nZoë,2,3\n", "--grade-column"),
        ("image,grade,Retinopathy\n007,1,No DR\nZoë,2,PDR\n", "--grade-column"),
        ("left photo,right photo,grade\n007,Zoë,2\n", "for each eye.*--grade-column"),
        ("image,oedema,Oedema\n007,0,1\n", "one column 'oedema'"),
        ("", "empty"),
    ],
)
def test_what_is_unclear_is_never_guessed(folder, text, message):
    with pytest.raises(DataError, match=message):
        load(folder, text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,grade\n007,None\nZoë,Moderate\n10_left,4\n", {"grade_map": {"None": 0}}),
        ("image,Diagnosis,DR\n007,1,0\nZoë,2,2\n10_left,2,4\n", {"grade_column": "DR"}),
        ("image,level,label\n007,0,No DR\nZoë,2,Moderate\n10_left,4,PDR\n", {}),
        ("image,diagnosis,DR\n007,0,no\nZoë,2,yes\n10_left,4,yes\n", {}),
        ("image,grade,model_grade,Diagnosis\n007,0,1,T2\nZoë,2,2,T2\n10_left,4,3,T1\n", {}),
        ('image,grade\n"=""007""",0\nZoë,2\n10_left,4\n', {}),
        ("sep=;\nimage;grade;note, if any\n007;0,0;a, b\nZoë;2,0\n10_left;4,0;c\n", {}),
        ('image,grade,note\n007,0,a;b;c;d\nZoë,2,e;f;g;h\n10_left,4,"i;\nj"\n', {}),
    ],
)
def test_what_is_clear_or_explained_is_read(folder, text, options):
    assert grades(load(folder, text, **options)) == EXPECTED


def test_a_doubtful_cell_can_be_called_unknown(folder):
    photos = load(folder, "image,grade\n007,None\nZoë,#N/A\n", grade_map={"None": "unknown", "#N/A": ""}).photos
    assert [(photo.grade, photo.findings) for photo in photos] == [(None, {}), (None, {})]


@pytest.mark.parametrize(
    ("column", "cell"),
    [("gradable", "ungradable"), ("gradable", "Not gradable"), ("Gradeable", "non-gradeable"), ("Ungradable", "1")],
)
def test_a_photo_marked_ungradable_has_no_grade(folder, column, cell):
    (photo,) = load(folder, f"image,grade,{column}\n007,0,{cell}\n").photos
    assert (photo.grade, photo.findings) == (None, {"gradable": False})


@pytest.mark.parametrize(("cell", "encoding"), [("≥65", "gbk"), ("Иванов", "cp1251"), ("Müller", "cp1252")])
def test_text_is_utf8_unless_a_mark_or_the_user_says_otherwise(folder, cell, encoding):
    text = f"image,grade,note\n007,0,{cell}\n"
    for saved_as, stated in (("utf-8", None), ("utf-16", None), ("utf-8-sig", encoding), (encoding, encoding)):
        assert load(folder, text, saved_as, encoding=stated).photos[0].cells["note"] == cell
    for saved_as, stated in ((encoding, None), ("utf-16-le", None), ("utf-8", "no-such")):
        with pytest.raises(DataError, match="--encoding"):
            load(folder, text, saved_as, encoding=stated)


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["007", "#REF!", "A"], "row 2.*#REF!.*'grade'"),
        (["007", "=1+1", "A"], "row 2.*formula.*'grade'"),
        (["007", 1, "=A2"], "row 2.*formula.*'patient'"),
        (["007", 1, 123456789012345678], "row 2.*rounded.*'patient'"),
    ],
)
def test_a_workbooks_broken_cell_is_named(folder, row, message):
    with pytest.raises(DataError, match=message):
        load_data(workbook(folder, labels=[["image", "grade", "patient"], row]))


def test_a_broken_cell_in_a_column_that_is_not_used_does_no_harm(folder):
    book = workbook(folder, labels=[["image", "grade", "age"], ["007", 1, "=1+1"], ["Zoë", 2, "#REF!"]])
    assert [photo.grade for photo in load_data(book).photos] == [1, 2]


def test_a_hidden_sheet_is_read_only_on_request(folder):
    old = [["image", "grade"], ["007", 3]]
    dataset = load_data(workbook(folder, old=old, new=[["image", "grade"], ["007", 1]]))
    assert (grades(dataset), dataset.tables[0].sheet) == ({"007.jpg": 1}, "new")
    book = workbook(folder, old=old, new=[["snap", "verdict"], ["007", 1]])
    with pytest.raises(DataError, match=r"found \['snap', 'verdict'\].*hidden"):
        load_data(book)
    assert grades(load_data(book, TableOptions(sheet="old"))) == {"007.jpg": 3}


@pytest.mark.parametrize("header", ["ID,Aufnahme,Grade", "ID,Fundus photo ref,Grade", "image_id,Photo ref,Grade"])
def test_a_column_that_counts_rows_is_not_taken_for_the_photos(tmp_path, header):
    touch(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    rows = "\n1,3,4\n2,1,0\n3,2,2\n"
    with pytest.raises(DataError, match="--image-column"):
        load(tmp_path, header + rows)
    right = {"1.jpg": 0, "2.jpg": 2, "3.jpg": 4}
    assert grades(load(tmp_path, header + rows, image_column=header.split(",")[1])) == right
    assert grades(load(tmp_path, "ID,Photo number,Grade" + rows)) == right


def test_eyes_in_other_languages_and_codes(folder):
    photos = load(folder, "image,grade,eye\n007,0,OI\nZoë,0,1.0\n", eye_map={"1": "right", "2": "left"}).photos
    assert [photo.eye for photo in photos] == ["left", "right"]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("patient,left_image,right_image,left_grade,right_grade", {}),
        ("ID,Left-Fundus,Right-Fundus,DR level (OS),DR level (OD)", {}),
        ("MRN,Left,Right,leftEyeGrade,rightEyeGrade", {}),
        ("patient,links,rechts,Stufe 1,Stufe 2", {"image_column": "links,rechts", "grade_column": "Stufe 1,Stufe 2"}),
    ],
)
def test_a_row_for_each_patient_with_a_column_for_each_eye(folder, header, options):
    dataset = load(folder, header + "\nA,007,Zoë.png,0,2\nB,10_left,,4,\n", **options)
    assert grades(dataset) == EXPECTED
    assert [(photo.patient, photo.eye) for photo in dataset.photos] == [("A", "left"), ("A", "right"), ("B", "left")]


def test_one_photo_a_row_beside_the_grades_of_both_eyes(folder):
    text = "image,eye,Left eye grade,Right eye grade\n007,R,3,0\nZoë,,,2\n10_left,,4,1\n"
    assert grades(load(folder, text)) == EXPECTED
    assert grades(load(folder, "image,A,B\n10_left,,1\n", grade_column="A,B")) == {"10_left.jpeg": None}
    with pytest.raises(DataError, match=r"row 2.*nothing gives the photo's eye"):
        load(folder, text.replace(",R,", ",,"))


def test_a_finding_for_both_eyes_together_is_neither_ones(folder):
    photos = load(folder, "left,right,left grade,right grade,oedema,OD other disease\n007,Zoë,0,2,1,drusen\n").photos
    assert [photo.findings for photo in photos] == [{}, {"other_disease": True}]


@pytest.mark.parametrize(
    ("files", "names", "found"),
    [
        (["001.png"], ["siteB/001.png"], []),
        (["001.png", "siteB/002.png"], ["C:\\old\\siteB\\001.png", "C:\\old\\siteB\\002.png"], ["siteB/002.png"]),
        (["001.png"], ["/gone/siteA/002.png", "/gone/siteB/001.png"], []),
        (["001.png"], ["/gone/data/001.png"], ["001.png"]),
        (["feb/1.jpg"], ["../feb/1.jpg", "jan/1.jpg"], []),
        (["a/2.png", "old/a/1.png"], ["a/1.png", "a/2.png"], ["a/2.png"]),
        (["b/1.png"], ["1.png", "b/1.png"], ["b/1.png"]),
        (["1.png"], ["1.jpg", "01", "1.png"], ["1.png"]),
    ],
)
def test_a_row_whose_file_is_absent_labels_no_other(tmp_path, files, names, found):
    touch(tmp_path, *files)
    dataset = load(tmp_path, "image,grade\n" + "".join(f"{name},1\n" for name in names))
    assert [photo.path for photo in dataset.photos] == [tmp_path / name for name in found]
    assert len(dataset.missing) == len(names) - len(found)


def test_a_column_of_splits_is_obeyed_under_any_heading(folder):
    photos = load(folder, "image,grade,Used for\n007,0,Training\nZoë,2,Test\n").photos
    assert [photo.split for photo in photos] == ["train", "test"]


def test_missing_photos_keep_their_split(folder):
    dataset = load(folder, "image,grade,split\n007,0,test\ngone,1,train\nlost,1,test\n").only("test")
    assert (len(dataset.photos), [row.name for row in dataset.missing]) == (1, ["lost"])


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
