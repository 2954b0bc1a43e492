import csv
import os
import shutil
import threading
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from calls import STORED, put, rows
from forms import PATIENT, dicom, encoded

from runtime import Analyzer
from runtime.commands import main
from runtime.commands.batch import Outcome
from runtime.commands.measure import report
from runtime.commands.table_file import TableFile
from runtime.write.table import table_row, text_cell

pytestmark = pytest.mark.usefixtures("in_tmp")
CSV = ("--csv", "all.csv")


@pytest.fixture(scope="module")
def jpeg(drawn):
    return encoded(drawn, ".jpg")


def lines():
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(table, encoding="utf-8-sig", **options):
    with open("all.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows(table)


def test_each_curve_has_numeric_columns(drawn, vldet):
    put("a", dicom(drawn, PixelSpacing=[0.3, 0.3]))
    (line,) = vldet("a", *CSV)
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert [row["cobb_low"], row["cobb_high"]] == pytest.approx(line["cobb_interval"], abs=0.01)
    assert row["t1_offset_mm"] == pytest.approx(line["alignment"]["t1_offset_mm"], abs=0.01)
    assert len(line["curves"]) > 1
    for n, curve in enumerate(line["curves"], 1):
        curve["low"], curve["high"] = curve["interval"]
        for name in ("angle", "low", "high", "upper", "lower", "apex", "apex_translation_mm"):
            assert row[f"curve{n}_{name}"] == pytest.approx(curve[name], abs=0.01)


def test_what_was_undone_and_the_posture_are_shown(measured):
    result = replace(
        measured,
        image=replace(measured.image, posture="bending"),
        observed=replace(measured.observed, quarter_turns=2, inverted=True),
    )
    row, text = table_row("a", result), report(Outcome("a", result))
    assert (row["undone"], row["posture"]) == ("turned_180 inverted", "bending")
    assert "upside down" in text
    assert "bending" in text


def test_identifiers_are_opt_in_and_go_only_into_the_table(drawn, vldet):
    put("a", dicom(drawn, **PATIENT))
    vldet("a", *CSV, "--resume")
    assert b"4711" not in Path("all.csv").read_bytes()
    assert "ID-4711" not in str(vldet("a", *CSV, "--resume", "--identifiers"))
    assert not any(b"ID-4711" in path.read_bytes() for path in Path("vldet-out").iterdir())
    vldet("a", *CSV)
    (row,) = rows()
    assert (row["dicom_patient_id"], row["dicom_patient_name"]) == ("ID-4711", "Müller^Zoë")
    put("a", dicom(drawn[:, ::-1], PatientID="another"))
    vldet("a", *CSV)
    assert rows()[0]["dicom_patient_id"] == ""


def test_a_headers_text_stays_text():
    for risky in ("=1+1", "+1", "-2", "@x", "\t=1", " =1", "007", "1E5", "3-4", "MARCH1", "1" * 16):
        assert text_cell(risky) == f"'{risky}"
    for plain in ("", "4711", "20240506", "Émile^Z", "ID-4711", "Martin^May"):
        assert text_cell(plain) == plain


def test_file_names_stay_text(drawn, vldet):
    names = ["=1+1.png", "@x.png", "+1", "0012", "1E5", "MARCH1", 'a,"b"\n.png', "\udcff.png"]
    for name in (*names, "plain é.png"):
        put(name, encoded(drawn[:9], ".png"))
    for _ in range(2):
        vldet(*names, "plain é.png", *CSV)
    sources = [row["source"] for row in rows()]
    assert sources == [*(f"./{name}" for name in names[:-1]), "./\\udcff.png", "plain é.png"]


def test_a_mistyped_or_empty_folder_leaves_the_table(jpeg, vldet):
    put("films/a.jpg", jpeg)
    os.mkdir("empty")
    vldet("films", *CSV)
    before = Path("all.csv").read_bytes()
    vldet("flims", "empty", *CSV, status=1)
    assert Path("all.csv").read_bytes() == before


@pytest.mark.parametrize("saved", [{"quoting": csv.QUOTE_ALL}, {"encoding": "utf-8"}])
def test_what_a_user_added_stays(jpeg, vldet, saved):
    put("in/a.jpg", jpeg)
    put("in/b.jpg", jpeg)
    vldet("in", *CSV)
    header, a, b = lines()
    a[header.index("cobb_angle")] = "41"
    total = ["mean", "", "", "", "=AVERAGE(E2:E3)"]
    notes = [["note", *header, "note"], ["007", *b, 'é, "x"\ny'], ["1.50", *a, "", "stray"]]
    save([*notes, [], total], **saved)
    put("in/b.jpg", b"")
    for _ in range(2):
        vldet("in", *CSV, status=1)
    header, b, a, blank, last = lines()
    end = len(notes[0]) - 1
    assert [b[0], b[2], b[4], b[end]] == ["007", "error", "", notes[1][-1]]
    assert [a[0], a[2], a[end + 1]] == ["1.50", "ok", "stray"]
    assert (a[header.index("typed_cobb_angle")], any(blank), last[:5]) == ("41", False, total)


def test_a_table_of_the_first_release_is_upgraded(jpeg, vldet):
    shutil.copy(STORED / "table-1.csv", "all.csv")
    header, _, other = lines()
    put("in/a.png", jpeg)
    vldet("in", *CSV)
    assert (lines()[0][:13], lines()[2][:13]) == (header, other)
    assert [bool(row["curve1_angle"]) for row in rows()] == [True, False]
    assert "typed_cobb_angle" not in lines()[0]


def test_a_film_has_one_row_wherever_the_run_starts(jpeg, vldet, tmp_path):
    for site in ("north", "south"):
        put(tmp_path / "study" / site / "1.jpg", jpeg)
        os.chdir(tmp_path / "study" / site)
        vldet(".", "--csv", "../all.csv")
    os.chdir(tmp_path)
    os.rename("study", "moved")
    vldet(tmp_path / "moved", "--csv", "moved/all.csv")
    sources = [row["source"] for row in rows("moved/all.csv")]
    assert sources == [f"{tmp_path}/moved/{site}/1.jpg" for site in ("north", "south")]


def test_runs_at_the_same_time_lose_no_row(measured):
    names = [f"{n}.png" for n in range(8)]
    tables = [TableFile(Path("all.csv")) for _ in names]
    for name, table in zip(names, tables, strict=True):
        put(name, b"")
        table.add(name, table_row(name, measured))
    threads = [threading.Thread(target=table.save) for table in tables]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert sorted(row["source"] for row in rows()) == names
    assert sorted(os.listdir()) == [*names, "all.csv"]


def test_an_interrupted_run_saves_its_rows(jpeg, vldet, monkeypatch):
    put("a.jpg", jpeg)
    analyze, calls = Analyzer.analyze, iter([True, False])

    def once(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return analyze(*arguments)

    monkeypatch.setattr(Analyzer, "analyze", once)
    vldet("a.jpg", "a.jpg", *CSV, "--threads", 1, status=130)
    assert [row["status"] for row in rows()] == ["ok"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a.jpg/all.csv", "cannot be written"),
        (".", "no file"),
        ("a.jpg", "not a table from vldet"),
        ("readings.csv", "not a table from vldet"),
        ("semicolons.csv", "commas"),
        ("utf16.csv", "UTF-8"),
    ],
)
def test_an_unusable_table_is_refused_before_the_work(jpeg, table, cause, capsys):
    first = (STORED / "table-1.csv").read_bytes()
    files = {
        "a.jpg": jpeg,
        "readings.csv": b"source,cobb_angle\na.jpg,30\n",
        "semicolons.csv": first.replace(b",", b";"),
        "utf16.csv": first.decode().encode("utf-16"),
    }
    for name, content in files.items():
        put(name, content)
    with pytest.raises(SystemExit):
        main(["a.jpg", "--csv", table])
    out, err = capsys.readouterr()
    assert (out, cause in err) == ("", True)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == files


def test_the_table_keeps_its_permissions_and_its_link(jpeg, vldet):
    put("a.jpg", jpeg)
    put("private/real.csv", b"")
    os.chmod("private/real.csv", 0o600)
    os.symlink("private/real.csv", "all.csv")
    vldet("a.jpg", *CSV)
    assert (os.path.islink("all.csv"), os.stat("all.csv").st_mode & 0o777) == (True, 0o600)
    assert len(rows()) == 1


def test_rows_are_not_held_in_memory(measured):
    def peak(count):
        tracemalloc.start()
        table = TableFile(Path(f"{count}.csv"))
        for n in range(count):
            table.add(f"{n}.png", row)
        table.save()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    row = table_row("a.png", measured)
    few = peak(150)
    assert peak(600) - few < 450 * 1000  # a row in memory takes five times that
