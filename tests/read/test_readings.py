"""Tables as people save them give the clean table's angles, or a message that names the cause."""

import datetime
import math

import numpy as np
import openpyxl
import pytest

from runtime import InputError
from runtime.read.readings import read_readings
from runtime.read.table import read_table

FILMS = ["/films/a.jpg", "/films/Müller 2.dcm", "/films/007.png", "/films/1.2.840.5"]
ANGLES = dict(zip(FILMS, ([24.4], [15.0], [40.25], [8.5]), strict=True))
CLEAN = "film,cobb_deg\na.jpg,24.4\nMüller 2.dcm,15\n007.png,40.25\n1.2.840.5,8.5\n"
GERMAN = "Datei;Winkel\r\na.jpg;24,4°\r\nMüller 2.dcm;15 °\r\n007.png;40,25°\r\n1.2.840.5;8,5°\r\n"
ROWS = CLEAN.splitlines()[1:]


@pytest.fixture
def read(tmp_path):
    def from_content(content, films=FILMS, **options):
        path = tmp_path / "table"
        if isinstance(content, dict):
            workbook = openpyxl.Workbook()
            for name, rows in content.items():
                sheet = workbook.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            workbook.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_readings(path, films, **options)

    return from_content


SHEET = [["film", "Cobb"], ["a", 24.4], ["Müller 2", "15°"], [7, 40.25], ["1.2.840.5", "8,5"]]
VARIANTS = {
    "clean": CLEAN,
    **{name: GERMAN.encode(name) for name in ("utf-8-sig", "cp1252", "utf-16")},
    "tabs": CLEAN.replace(",", "\t"),
    "excel's hint": "sep=;\n" + GERMAN,
    "title and empty rows": "Audit, spring 2026\n\n,\n" + CLEAN.replace("\n", "\n,\n"),
    "no header": "\n".join(ROWS),
    "header again": CLEAN.replace("007", "film,cobb_deg\n007"),
    "quoted decimal commas": CLEAN.replace("24.4", '"24,4"').replace("8.5", ' "8,5 deg"'),
    "no endings": CLEAN.replace(".jpg", "").replace(".dcm", "").replace("007.png", "7"),
    "other endings and case": CLEAN.replace("a.jpg", "A.DCM").replace("ü", "u\u0308"),
    "windows paths": CLEAN.replace("a.jpg", "C:\\scans\\a.jpg"),
    "other columns": "no,age,score,film,Cobb angle,\n"
    + "".join(f"{n + 4},1{n},3,{row},fine\n" for n, row in enumerate(ROWS)),
    "plain heading beside age": "name,value,age\n" + "".join(f"{row},14\n" for row in ROWS),
    "workbook": {"notes": [["nothing"]], "angles": [["Audit"], [], *([None, *r] for r in SHEET)]},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_angles(read, variant):
    readings = read(VARIANTS[variant])
    assert readings.angles == ANGLES
    assert readings.unmatched_rows == readings.unmatched_films == []


REFUSED = {
    "empty": ("\n", "is empty"),
    "other films": ("film,cobb\nz.jpg,3\n", "such as 'a.jpg'"),
    "bare decimal commas": (CLEAN.replace("24.4", "24,4"), "Row 2 .* decimal commas"),
    "the same, before an empty cell": ("film,cobb,note\na.jpg,24,4,\n", "decimal commas"),
    "the same, with no header": ("a.jpg,24,4\n007.png,20,25\n", "--columns"),
    **{
        cell: (CLEAN.replace("40.25", cell), f"row 4, 'cobb_deg': '{cell}'")
        for cell in ("20-25", "<10", "-12", "400", "inf", "#REF!", "about 3")
    },
    "a date": ({"a": [SHEET[0], ["a", datetime.date(2026, 5, 12)]]}, "row 2, 'Cobb': '2026-05-12"),
    "no angles": ("film,age\na.jpg,14\n", "--columns"),
    "two curves": ("film,Cobb thoracic,Cobb lumbar\na.jpg,24,22\n", "may not all be readings"),
    "unlike columns": ("film,x,y\na.jpg,24,160\n", "may not all be readings"),
    "two angles": (CLEAN + "a.jpg,30\n", "Row 6 .* second, different angle"),
    "two sheets": ({"May": SHEET, "June": SHEET}, "'May', 'June' .* --sheet"),
    "two film columns": ("before,after,cobb\na.jpg,007.png,3\n", "--film-column"),
    "xls": (b"\xd0\xcf\x11\xe0", "save it as XLSX"),
    "half a workbook": (b"PK\x03\x04", "damaged"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_cause_is_named(read, case):
    content, cause = REFUSED[case]
    with pytest.raises(InputError, match=cause):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read({"May": SHEET[:2], "June": SHEET}, sheet="June").angles == ANGLES
    table = "before,after,thoracic,lumbar\na.jpg,007.png,3,4\n"
    for columns in (["Lumbar"], ["4"]):
        readings = read(table, film_column="after", columns=columns)
        assert (readings.angles, readings.unused_columns) == ({FILMS[2]: [4]}, ["thoracic"])
    with pytest.raises(InputError, match="no columns headed 'x'"):
        read(CLEAN, columns=["x"])


def test_nothing_is_dropped_silently(read):
    readings = read("film,cobb\ngone,3\na.jpg,1\na,1\n007.png,n/a\n,9\nMean,12\n")
    assert readings.angles == {FILMS[0]: [1]}
    assert readings.unmatched_films == FILMS[1:]
    assert [(row.row, row.why) for row in readings.unmatched_rows] == [
        (2, "no film has this name"),
        (4, "repeats an earlier row"),
        (5, "has no angle"),
        (6, "names no film"),
        (7, "no film has this name"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "film,Ann,Bo,mean\na.jpg,20,22,21\n007.png,,30,30\n",
        "film,reader,cobb\na.jpg,Ann,20\na.jpg,Bo,22\n007.png,Bo,30\n",
    ],
)
def test_readers_in_columns_or_in_rows(read, content):
    readings = read(content)
    assert readings.readers == ("Ann", "Bo")
    np.testing.assert_equal(readings.angles, {FILMS[0]: [20, 22], FILMS[2]: [math.nan, 30]})


def test_films_named_by_numbers(read):
    films = [f"/films/{number}.png" for number in (1, 2, 3)]
    readings = read("no,image,cobb\n1,3,2\n2,1,3\n3,2,1\n", films)
    assert readings.angles == {films[2]: [2], films[0]: [3], films[1]: [1]}


def test_namesakes_are_never_confused(read):
    films = ["/x/p1/IM1", "/x/p2/IM1", "/x/b.png", "/x/b.dcm"]
    readings = read("film,cobb\nIM1,1\np2/IM1,2\np3/IM1,3\nb,4\nb.dcm,5\n", films)
    assert readings.angles == {films[1]: [2], films[3]: [5]}
    assert readings.unmatched_rows[0].why == "2 films have this name"
    assert read("film,cobb\np1/IM1,1\np2/IM1,2\n", films[1:2]).angles == {films[1]: [2]}


def test_a_table_of_other_things(tmp_path):
    (tmp_path / "patients.csv").write_text("Patients\nPatient;File\nP-1;a\nP-2;007\n")
    table = read_table(tmp_path / "patients.csv", FILMS)
    patients = {row.film: row.line.cell(table.column("patient")) for row in table.rows}
    assert patients == {FILMS[0]: "P-1", FILMS[2]: "P-2"}


def test_scrambled_tables_give_readings_or_input_error(read):
    rng, pieces = np.random.default_rng(0), [*',;\t"\n\n\r°\0', *ROWS, "a", "7", "reader", "1e999"]
    counts = []
    for _ in range(300):
        try:
            counts.append(len(read("".join(rng.choice(pieces, 12))).angles))
        except InputError:
            counts.append(0)
    assert 0 < np.count_nonzero(counts) < len(counts)
