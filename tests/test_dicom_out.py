import io
import shutil
import subprocess
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from forms import dicom

from benchmarks.dicom_files import dicom_bytes
from runtime import InputError

PATIENT = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Zoë",
    "PatientID": "ID-4711",
    "PatientBirthDate": "20090203",
    "PatientSex": "F",
    "StudyDate": "20240506",
    "StudyTime": "101500",
    "StudyID": "7",
    "PatientOrientation": ["L", "F"],
}


@pytest.fixture(scope="module")
def film(drawn):
    return dicom(drawn, **PATIENT)


@pytest.fixture(scope="module")
def result(analyzer, film):
    return replace(analyzer.analyze(film), reasons=("weak_vertebra",))


def reread(dataset):
    return io.BytesIO(dicom_bytes(dataset))


def test_the_report_holds_each_curve_and_its_lines(result, film):
    report = highdicom.sr.srread(reread(result.structured_report(film)))
    source = pydicom.dcmread(io.BytesIO(film))
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert report.VerificationFlag == "UNVERIFIED"
    status, *groups = report.content.get_image_measurement_groups()
    values = [finding.value.value for finding in status.get_qualitative_evaluations()]
    assert values == ["review", "weak_vertebra", "automatic"]
    for curve, group in zip(result.curves, groups, strict=True):
        (angle,) = group.get_measurements()
        assert (angle.name.value, angle.name.scheme_designator) == ("285285000", "SCT")
        assert angle.value == pytest.approx(curve.angle, abs=0.005)
        lines = angle.referenced_coordinates
        np.testing.assert_allclose(
            [x.value for x in lines], result.endplate_lines(curve), atol=1e-3
        )
        assert source.SOPInstanceUID in str(lines[0])
        texts = [item.get("TextValue") for item in angle[0].ContentSequence]
        assert f"model={result.model}" in texts


def test_both_outputs_join_the_sources_study(result, film):
    source = pydicom.dcmread(io.BytesIO(film))
    for made in (result.structured_report(film), result.secondary_capture(film)):
        output = pydicom.dcmread(reread(made))
        for keyword in ("StudyInstanceUID", "PatientName", "PatientID", "PatientBirthDate"):
            assert output.get(keyword) == source.get(keyword)
        assert output.SeriesInstanceUID != source.SeriesInstanceUID
    assert output.pixel_array.shape == (1400, 960, 3)


@pytest.mark.parametrize("case", ["full header", "bare header", "rejected"])
def test_independent_checkers_accept_them(analyzer, drawn, tmp_path, case):
    if not (shutil.which("dciodvfy") and shutil.which("dsrdump")):
        pytest.skip("needs dicom3tools and DCMTK")
    film = dicom(drawn * (case != "rejected"), **({} if case == "bare header" else PATIENT))
    result = analyzer.analyze(film)
    for name, made in (("sc", result.secondary_capture), ("sr", result.structured_report)):
        (tmp_path / name).write_bytes(dicom_bytes(made(film)))
        check = subprocess.run(["dciodvfy", tmp_path / name], capture_output=True, text=True)
        assert (check.returncode, "Error" in check.stderr) == (0, False), check.stderr
    dump = subprocess.run(["dsrdump", tmp_path / "sr"], capture_output=True, text=True)
    assert (dump.returncode, "E: " in dump.stderr) == (0, False), dump.stderr
    assert ('"Cobb angle"' in dump.stdout) == (case != "rejected")


def test_a_faulty_header_is_copied_quietly(analyzer, film, recwarn, caplog):
    faulty = film.replace(b"20090203", b"03.02.09")
    result = analyzer.analyze(faulty)
    assert result.structured_report(faulty).PatientBirthDate == "03.02.09"
    assert not recwarn.list and not caplog.text


def test_a_source_with_no_study_is_refused(measured, drawn):
    with pytest.raises(InputError, match="must be DICOM"):
        measured.structured_report(drawn)
    with pytest.raises(InputError, match="StudyInstanceUID"):
        measured.secondary_capture(dicom(drawn, StudyInstanceUID=None))
