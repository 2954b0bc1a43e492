import io
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from forms import PATIENT
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from benchmarks.dicom_files import dicom_bytes, dicom_dataset
from runtime import InputError, Result
from runtime.measure.frame import ImageFrame
from runtime.measure.observation import Observation
from runtime.measure.status import REASONS, REJECTIONS
from runtime.read import read_film
from runtime.write.dicom.lines import report_lines

HEADER = {
    **PATIENT,
    "StudyTime": "101500",
    "StudyID": "7",
    "PatientOrientation": ["L", "F"],
    "PixelSpacing": [0.5, 0.5],
}
HEIGHT, WIDTH = 600, 300
TILTS = np.interp(range(17), (0, 4, 10, 15, 16), (-4, 14, -18, 8, 6))


def spine(tilts=TILTS, lean=0.0):
    """Vertebrae of 40 x 20 pixels, 30 apart, with the given tilts in degrees."""
    turns = np.exp(1j * np.radians(tilts))
    centres = 150 + 40j + np.cumsum(30j * turns + lean) - 8 * lean
    corners = centres[:, None] + turns[:, None] * np.array(
        [-20 - 10j, 20 - 10j, -20 + 10j, 20 + 10j]
    )
    return np.stack([corners.real, corners.imag], axis=-1)


def new_film(**tags):
    pixels = np.tile(np.arange(WIDTH, dtype=np.uint16), (HEIGHT, 1))
    return dicom_bytes(dicom_dataset(pixels, **tags))


def measure(film, landmarks=None, **observed):
    landmarks = spine() if landmarks is None else landmarks
    observation = Observation(landmarks, tuple(range(len(landmarks))), **observed)
    return Result.of(read_film(film), observation, "test-model")


def rejected(film):
    return measure(film, np.zeros((0, 4, 2)), reasons=("no_spine",))


@pytest.fixture(scope="module")
def film():
    return new_film(**HEADER)


@pytest.fixture(scope="module")
def result(film):
    return measure(film, weak=(6,))


def reread(dataset):
    return pydicom.dcmread(io.BytesIO(dicom_bytes(dataset)))


def named(parent, meaning):
    items = parent.ContentSequence
    return [item for item in items if item.ConceptNameCodeSequence[0].CodeMeaning == meaning]


def groups(report):
    return named(named(report, "Imaging Measurements")[0], "Measurement Group")


def coordinates(group):
    return named(group, "Cobb angle")[0].ContentSequence[0]


def lines_of(group):
    return np.reshape(coordinates(group).GraphicData, (2, 2, 2))


def codes(report, name):
    items = named(named(report, "Qualitative Evaluations")[0], name)
    values = [item.ConceptCodeSequence[0] for item in items]
    return [value.get("CodeValue") or value.LongCodeValue for value in values]


def test_each_curve_is_a_group_in_the_form_that_ohif_edits(result, film):
    report = reread(result.structured_report(film))
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert report.VerificationFlag == "UNVERIFIED"
    assert len(result.curves) == 3
    for curve, group in zip(result.curves, groups(report), strict=True):
        tool = named(group, "Tracking Identifier")[0].TextValue
        assert tool == "Cornerstone3DTools@^0.1.0:CobbAngle"
        angle, *further = [item for item in group.ContentSequence if item.ValueType == "NUM"]
        assert angle.ConceptNameCodeSequence[0].CodeValue == "285285000"
        values = [item.MeasuredValueSequence[0].NumericValue for item in (angle, *further)]
        expected = [curve.angle, *curve.interval, curve.apex_wedge_deg, curve.apex_translation_mm]
        assert values == pytest.approx(expected, abs=0.005)
        (drawn,) = angle.ContentSequence
        np.testing.assert_allclose(lines_of(group), result.endplate_lines(curve), atol=1e-3)
        image = drawn.ContentSequence[0].ReferencedSOPSequence[0]
        assert image.ReferencedSOPInstanceUID == read_film(film).header.SOPInstanceUID
        label = named(group, "Comment")[0].TextValue
        assert label.startswith(f"REVIEW {curve.upper_level}-{curve.lower_level} ")
    assert len({named(group, "Tracking Unique Identifier")[0].UID for group in groups(report)}) == 3
    assert (codes(report, "Status"), codes(report, "Reason")) == (["review"], ["weak_vertebra"])
    comments = named(named(report, "Qualitative Evaluations")[0], "Comment")
    assert comments[0].TextValue == "T7 was only faintly seen."
    assert report.SeriesDescription == "vldet review: Cobb angles"


def test_posture_and_what_was_undone_are_reported(film):
    result = measure(film, inverted=True)
    result = replace(result, image=replace(result.image, posture="bending"))
    report = result.structured_report(film)
    assert (codes(report, "Posture"), codes(report, "Undone")) == (["bending"], ["inversion"])
    assert "bending" in named(groups(report)[0], "Comment")[0].TextValue


def test_millimetres_need_a_spacing():
    film = new_film()
    assert not named(groups(measure(film).structured_report(film))[0], "Apex translation")


def test_ohifs_rule_gives_the_angle_however_the_spine_leans(film):
    """OHIF takes the two nearest ends for the vertex."""
    rng, lengthened = np.random.default_rng(0), 0
    for _ in range(60):
        result = measure(film, spine(TILTS * rng.uniform(0.05, 1), rng.uniform(-12, 12)))
        result = result.remeasure(end_vertebrae=[sorted(rng.choice(17, 2, replace=False))])
        for curve in result.curves:
            lines = report_lines(result, curve)
            assert (lines >= 0).all() and (lines <= (WIDTH, HEIGHT)).all()
            lengthened += not np.allclose(lines, result.endplate_lines(curve))
            upper, lower = lines @ (1, 1j)
            i, j = divmod(np.abs(upper[:, None] - lower).argmin(), 2)
            shown = abs(np.angle((upper[i] - upper[1 - i]) / (lower[j] - lower[1 - j]), deg=True))
            assert shown == pytest.approx(curve.angle, abs=1e-6)
    assert lengthened > 10


def test_both_outputs_join_the_sources_study(result, film):
    source = pydicom.dcmread(io.BytesIO(film))
    for made in (result.structured_report(film), result.secondary_capture(film)):
        made.save_as(buffer := io.BytesIO())
        output = pydicom.dcmread(io.BytesIO(buffer.getvalue()))
        for keyword in ("StudyInstanceUID", "PatientName", "PatientID", "PatientBirthDate"):
            assert made.get(keyword) == output.get(keyword) == source.get(keyword)
        assert output.SeriesInstanceUID != source.SeriesInstanceUID
        assert read_film(buffer.getvalue()).own_output
    assert output.pixel_array.shape[2] == 3


@pytest.mark.parametrize("case", ["full header", "bare header", "rejected", "every doubt"])
def test_independent_checkers_accept_them(tmp_path, case):
    if not (shutil.which("dciodvfy") and shutil.which("dsrdump")):
        pytest.skip("needs dicom3tools and DCMTK")
    film = new_film(**({} if case == "bare header" else HEADER))
    result = rejected(film) if case == "rejected" else measure(film)
    if case == "every doubt":
        result = measure(film, reasons=tuple(REASONS.keys() - REJECTIONS), inverted=True)
        result = result.remeasure(end_vertebrae=[(3, 9)])
    for name, made in (("sc", result.secondary_capture), ("sr", result.structured_report)):
        made(film).save_as(tmp_path / name)
        check = subprocess.run(["dciodvfy", tmp_path / name], capture_output=True, errors="replace")
        assert (check.returncode, "Error" in check.stderr) == (0, False), check.stderr
    dump = subprocess.run(["dsrdump", tmp_path / "sr"], capture_output=True, errors="replace")
    assert (dump.returncode, dump.stderr) == (0, ""), dump.stderr
    assert ('"Cobb angle"' in dump.stdout) == (case != "rejected")


@pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, as the test itself writes these
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("declared", "name"),
    [
        (None, "Müller^Zoë".encode()),
        (None, "Иванов^Пётр".encode("cp1251")),
        ("ISO_IR 100", "山田^太郎".encode()),
        ("ISO_IR 192", "Müller^Zoë".encode("latin-1")),
        ("ISO_IR 203", "Œuvray^Šárka".encode("iso8859-15")),
        (["", "ISO 2022 IR 58"], b"Zhang^San=\x1b$)A\xd5\xc5^\x1b$)A\xc8\xfd="),
        (["", "ISO 2022 IR 87"], b"Yamada^Tarou=\x1b$B;3ED\x1b(B^\x1b$BB@O:\x1b(B"),
        ("GB18030", "王^小東乗".encode("gb18030")),  # the last holds a backslash's byte
        ("UTF-8", "Müller^Zoë".encode()),
    ],
)
def test_text_keeps_the_sources_bytes(declared, name, syntax):
    name += b" " * (len(name) % 2)
    keywords = ("PatientName", "PatientID", "ReferringPhysicianName", "StudyDescription")
    blank = "#" * len(name)
    tags = dict.fromkeys(keywords, blank) | ({"SpecificCharacterSet": declared} if declared else {})
    film = new_film(syntax=syntax, **tags).replace(blank.encode(), name)
    result = measure(film)
    for made in (result.structured_report(film), result.secondary_capture(film)):
        str(made)  # looking at it changes nothing
        made.file_meta.TransferSyntaxUID = syntax
        output = reread(made)
        assert output.get("SpecificCharacterSet") == declared
        for keyword in keywords:
            stored = output.get_item(Tag(keyword))
            assert isinstance(stored, RawDataElement) and stored.value == name


def test_a_name_made_in_memory_is_written_as_unicode():
    dataset = dicom_dataset(np.ones((HEIGHT, WIDTH), np.uint8), PatientName="山田^太郎")
    output = reread(measure(dataset).structured_report(dataset))
    assert (output.SpecificCharacterSet, output.PatientName) == ("ISO_IR 192", "山田^太郎")


def test_a_faulty_header_is_copied_quietly(film, recwarn, caplog):
    faulty = film.replace(b"20090203", b"03.02.09")
    assert measure(faulty).structured_report(faulty).PatientBirthDate == "03.02.09"
    assert not recwarn.list and not caplog.text


def test_a_source_with_no_study_is_refused():
    pixels = np.ones((HEIGHT, WIDTH), np.uint8)
    with pytest.raises(InputError, match="must be DICOM"):
        measure(pixels).structured_report(pixels)
    film = new_film(StudyInstanceUID=None)
    with pytest.raises(InputError, match="StudyInstanceUID"):
        measure(film).secondary_capture(film)


def uids(result, film, **options):
    report = result.structured_report(film, **options)
    return report.SeriesInstanceUID, report.SOPInstanceUID


def predecessor_of(report):
    series = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    return series.SeriesInstanceUID, series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID


def test_uids_follow_the_film_the_model_and_the_overrides(result, film):
    first = uids(result, film)
    assert all(uid.UID(value).is_valid for value in first)
    assert uids(Result.from_json(result.to_json()), film) == first
    assert uids(measure(film, spine() + 1e-3, weak=(6,)), film) == first  # as on another machine
    other_film, renamed = new_film(**HEADER), film.replace(b"ID-4711", b"ID-4712")
    mirrored = ImageFrame(**{**vars(result.image), "patient_left": "left"})
    others = [
        *uids(measure(other_film), other_film),
        *uids(measure(renamed), renamed),
        *uids(replace(result, model="another"), film),
        *uids(replace(result, image=mirrored), film),
        result.secondary_capture(film).SOPInstanceUID,
    ]
    assert len({*first, *others}) == 11
    assert result.secondary_capture(film).SOPInstanceUID == others[-1]


def test_a_correction_is_a_new_instance_that_names_its_predecessor(result, film):
    assert "PredecessorDocumentsSequence" not in result.structured_report(film)
    once, twice = (result.remeasure(end_vertebrae=[ends]) for ends in ((3, 9), (4, 9)))
    corrected = once.structured_report(film)
    assert predecessor_of(corrected) == uids(result, film)
    assert uids(Result.from_json(once.to_json()), film) == uids(once, film)
    later = twice.structured_report(film, predecessor=dicom_bytes(corrected))
    assert predecessor_of(later) == uids(once, film)
    versions = (result, once, twice, once.remeasure(top_level="T2"))
    assert len({uids(version, film) for version in versions}) == 4
    assert len({version.secondary_capture(film).SOPInstanceUID for version in versions}) == 4
    other = new_film()
    with pytest.raises(InputError, match="another study"):
        once.structured_report(film, predecessor=measure(other).structured_report(other))


def test_our_own_report_loads_back_whole(result, film, tmp_path):
    for version in (result, result.remeasure(end_vertebrae=[(3, 9)]), rejected(film)):
        report = version.structured_report(film)
        report.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        report.save_as(tmp_path / "report.dcm")
        for source in (report, tmp_path / "report.dcm", dicom_bytes(report)):
            assert Result.from_report(source) == version


def as_a_viewer_saves(result, film, change=lambda lines: lines):
    """A report with only `change(lines)`. `benchmarks.ohif` tries what OHIF really saves."""
    report = result.structured_report(film)
    report.remove_private_tags()
    angles = change([lines_of(group) for group in groups(report)])
    saved = [groups(result.structured_report(film))[0] for _ in angles]
    for group, lines in zip(saved, angles, strict=True):
        coordinates(group).GraphicData = np.ravel(lines).tolist()
    named(report, "Imaging Measurements")[0].ContentSequence = saved
    return dicom_bytes(report)


def tilted(line, degrees, reach=1.0):
    start, end = line @ (1, 1j)
    half = (end - start) / 2 * reach * np.exp(1j * np.radians(degrees))
    return np.array(
        [(point.real, point.imag) for point in (start + end) / 2 + np.array([-half, half])]
    )


@pytest.mark.parametrize("reach", [1, 0.4, 4, -1])
def test_a_dragged_line_moves_its_endplate(result, film, reach):
    def drag(angles):
        angles[1][0] = tilted(angles[1][0], 6, reach)
        return angles

    saved = as_a_viewer_saves(result, film, drag)
    for original in (result, result.structured_report(film)):
        edited = Result.from_report(saved, original)
        expected = np.add([curve.angle for curve in result.curves], (0, 6, 0))
        assert [curve.angle for curve in edited.curves] == pytest.approx(expected, abs=0.01)
        moved = np.argwhere((edited.landmarks != result.landmarks).any(axis=-1))
        assert moved.tolist() == [[4, 0], [4, 1]]
        assert edited.edited and edited.levels == result.levels and edited.status == "review"


def test_lines_may_be_deleted_drawn_anew_and_moved_to_other_vertebrae(result, film):
    corners = result.landmarks
    anew = [corners[14, 2:][::-1] + (0, 1), corners[11, :2] - (0, 1)]  # lower line first
    saved = as_a_viewer_saves(result, film, lambda old: [[corners[3, :2], old[1][1]], anew])
    edited = Result.from_report(saved, result)
    assert [curve.ends for curve in edited.curves] == [(3, 10), (11, 14)]
    expected = [TILTS[3] - TILTS[10], TILTS[14] - TILTS[11]]
    assert [curve.angle for curve in edited.curves] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("orientation", [["L", "F"], ["F", "R"], ["R", "H"]])
def test_a_correction_holds_on_a_turned_film(orientation):
    film = dicom_bytes(dicom_dataset(np.ones((600, 600), np.uint8), PatientOrientation=orientation))
    turned = (spine() @ (1, 1j) - 300 - 300j) * 1j ** read_film(film).quarter_turns + 300 + 300j
    result = measure(film, np.stack([turned.real, turned.imag], axis=-1))
    saved = as_a_viewer_saves(result, film, lambda old: [[old[1][0], tilted(old[1][1], -5)]])
    assert Result.from_report(saved, result).cobb_angle == pytest.approx(37, abs=0.01)


def test_a_report_saved_unchanged_is_no_edit(film):
    result = measure(film, spine(TILTS / 10, lean=12) - (45, 0))  # long lines, some off the film
    assert Result.from_report(as_a_viewer_saves(result, film), result) == result


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: [old[1] + (120, 0)], "on no vertebra"),
        (lambda old: [[old[1][0], old[1][0] + (0, 1)]], "span two vertebrae"),
        (lambda old: [[old[1][0][[0, 0]], old[1][1]]], "no length"),
        (lambda old: [old[1][:1]], "two whole lines"),
        (lambda old: [old[1] * np.nan], "two whole lines"),
        (lambda old: [old[1], [tilted(old[1][0], 5), old[1][1]]], "the same vertebrae"),
        (lambda old: [old[1], [tilted(old[1][0], 5), old[2][1]]], "on one endplate"),
        (lambda old: [], "no Cobb angle"),
    ],
)
def test_lines_that_make_no_measurement_are_refused(result, film, change, message):
    with pytest.raises(InputError, match=message):
        Result.from_report(as_a_viewer_saves(result, film, change), result)


def test_what_ohif_really_saved_loads_back():
    """From `benchmarks.ohif` on the drawn example; OHIF showed these angles after the drag."""
    folder = Path(__file__).parent / "ohif"
    edited = Result.from_report(folder / "plain-saved.dcm", folder / "plain-report.dcm")
    assert [curve.angle for curve in edited.curves] == pytest.approx(
        [16.74, 44.49, 24.82], abs=0.01
    )
    assert edited.edited and edited.major_curve.upper_level == "T5"


@pytest.mark.parametrize(
    ("header", "keyword", "drawn"),
    [
        ([0.1391, 0.139], None, True),
        ([0.5, 0.4], None, False),
        ([0.5, 0.4], 0.4, False),
        (None, (0.5, 0.4), False),
    ],
)
def test_ohif_is_not_left_to_draw_on_oblong_pixels(header, keyword, drawn):
    film = new_film(PixelSpacing=header)
    result = measure(read_film(film, keyword))
    report = result.structured_report(film)
    assert (report.ConceptNameCodeSequence[0].CodeValue == "126000") == drawn
    assert len(groups(report)) == len(result.curves)


def test_a_viewers_other_geometry_is_refused():
    film = new_film(PixelSpacing=[0.4, 0.5])
    result = measure(film)
    saved = as_a_viewer_saves(result, film, lambda old: [[tilted(old[1][0], 5), old[1][1]]])
    with pytest.raises(InputError, match="not square"):
        Result.from_report(saved, result)


def test_the_wrong_files_are_refused(result, film, tmp_path):
    saved = as_a_viewer_saves(result, film)
    for arguments, message in (
        ((saved,), "original"),
        ((saved, measure(new_film())), "no Cobb angle on the film"),
        ((saved, rejected(film)), "found no vertebrae"),
        ((film,), "no structured report"),
        ((b"text",), "cannot be read"),
        ((tmp_path,), "not that of a file"),
        ((3,), "no report"),
    ):
        with pytest.raises(InputError, match=message):
            Result.from_report(*arguments)


@pytest.mark.parametrize("delimited", [False, True])
def test_a_truncated_report_is_refused(result, film, delimited):
    report = pydicom.dcmread(io.BytesIO(as_a_viewer_saves(result, film)))
    for element in report.iterall():
        element.is_undefined_length = delimited and element.VR == "SQ"
    saved = dicom_bytes(report)
    for size in np.linspace(200, len(saved) - 10, 25).astype(int):
        with pytest.raises(InputError):
            Result.from_report(saved[:size], result)
