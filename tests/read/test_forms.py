"""One film gives one angle however it is stored."""

from itertools import cycle

import numpy as np
import pytest
from forms import LOSSLESS, LOSSY, dicom, encoded, squeezed, with_exif
from pydicom import Dataset, uid

from benchmarks.dicom_files import dicom_dataset
from runtime.read import jpeg2000, read_film


@pytest.mark.parametrize("form", LOSSLESS)
def test_lossless_forms_give_the_same_landmarks(analyzer, drawn, measured, form):
    result = analyzer.analyze(LOSSLESS[form](drawn))
    np.testing.assert_array_equal(result.landmarks, measured.landmarks)
    assert result.curves == measured.curves


def test_every_form_of_five_real_films(analyzer, five_films):
    assert len(five_films) == 5
    originals = [analyzer.analyze(pixels) for pixels in five_films]
    for (name, form), index in zip(LOSSLESS.items(), cycle(range(5))):
        landmarks = analyzer.analyze(form(five_films[index])).landmarks
        assert np.array_equal(landmarks, originals[index].landmarks), name
    for name, form in LOSSY.items():
        angles = [analyzer.analyze(form(pixels)).cobb_angle for pixels in five_films]
        moves = np.abs(np.subtract(angles, [result.cobb_angle for result in originals]))
        assert moves.mean() <= 1 and moves.max() <= 3, (name, moves)


@pytest.mark.parametrize("form", LOSSY)
def test_lossy_forms_of_the_drawn_film(analyzer, drawn, measured, form):
    assert analyzer.analyze(LOSSY[form](drawn)).cobb_angle == pytest.approx(
        measured.cobb_angle, abs=1.5
    )


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientations(drawn, orientation):
    pixels = drawn[200:260, 100:140]
    np.testing.assert_array_equal(read_film(with_exif(pixels, orientation, "PNG")).pixels, pixels)


@pytest.mark.parametrize("name", ["IM0001", "FILM.DCM", "1.2.840.5", "röntgen 脊柱.dcm", "a.png"])
def test_a_files_name_does_not_matter(analyzer, drawn, measured, tmp_path, name):
    (tmp_path / name).write_bytes(dicom(drawn))
    assert analyzer.analyze(str(tmp_path / name)).curves == measured.curves


def test_keywords_say_what_a_header_would(analyzer, drawn):
    pixels = 255 - squeezed(drawn, down=0.5)
    tags = {"PixelSpacing": [2, 1], "PhotometricInterpretation": "MONOCHROME1"}
    from_header = analyzer.analyze(dicom(pixels, PatientOrientation=["L", "F"], **tags))
    given = analyzer.analyze(pixels, pixel_spacing=(2, 1), inverted=True, patient_left="right")
    assert given.curves == from_header.curves
    assert given.major_curve.convex_side == "patient right"
    assert given.aasce_angles[0] < 0.6 * given.cobb_angle  # those stay in pixel geometry


@pytest.mark.parametrize(
    ("turns", "mirrored", "orientation"),
    [
        *((n, False, o) for n, o in enumerate(["LF", "FR", "RH", "HL"])),
        *((n, True, o) for n, o in enumerate(["RF", "FL", "LH", "HR"])),
    ],
)
def test_the_patients_side_survives_any_stored_orientation(
    analyzer, drawn, turns, mirrored, orientation
):
    upright = drawn[:, ::-1] if mirrored else drawn
    stored = np.rot90(upright, turns)
    result = analyzer.analyze(dicom(stored, PatientOrientation=list(orientation)))
    assert result.major_curve.convex_side == "patient right"
    assert result.cobb_angle == pytest.approx(analyzer.analyze(upright).cobb_angle, abs=0.01)
    x, y = result.landmarks.mean(axis=1).astype(int).T
    assert stored[y, x].min() > 130  # the centres are on bone, in the stored image's pixels


def test_a_jpeg_with_blanked_exif_is_read_as_stored(drawn):
    content = with_exif(drawn, 3, "JPEG")
    at = content.index(b"Exif\0\0") + 6
    blanked = content[:at] + bytes(8) + content[at + 8 :]
    np.testing.assert_array_equal(read_film(blanked).pixels, read_film(content).pixels[::-1, ::-1])


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_film_just_below_the_size_limit_is_read(suffix):
    shape = (14100, 14100)
    assert read_film(encoded(np.zeros(shape, np.uint8), suffix)).pixels.shape == shape


def test_a_view_tagged_as_lateral_is_rejected(analyzer, drawn):
    view = Dataset()
    view.CodeValue = "399173006"
    for tags in (
        {"ViewPosition": "LL"},
        {"ViewCodeSequence": [view]},
        {"PatientOrientation": ["A", "F"]},
    ):
        result = analyzer.analyze(dicom(drawn, **tags))
        assert (result.status, result.reasons) == ("rejected", ("tagged_lateral",))
    assert analyzer.analyze(dicom(drawn, ViewPosition="PA")).cobb_angle


def test_the_callers_dataset_and_array_are_left_alone(analyzer, drawn):
    dataset, pixels = dicom_dataset(drawn), drawn[:600].astype(np.float32)
    before = dataset.to_json()
    analyzer.analyze(dataset)
    analyzer.analyze(pixels, inverted=True)
    assert dataset.to_json() == before
    np.testing.assert_array_equal(pixels, drawn[:600])


def test_a_large_jpeg2000_is_measured_in_source_pixels(analyzer, drawn, monkeypatch):
    monkeypatch.setattr(jpeg2000, "MOST_PIXELS_IN_FULL", 0)
    large = squeezed(drawn, 2, 2)
    film = read_film(dicom(large, uid.JPEG2000Lossless))
    assert film.pixels.shape == drawn.shape
    reduced, full = analyzer.analyze(film), analyzer.analyze(large)
    assert (reduced.image.height, reduced.image.width) == large.shape
    assert np.abs(reduced.landmarks - full.landmarks).mean() < 1.5
    assert reduced.cobb_angle == pytest.approx(full.cobb_angle, abs=1)
    assert read_film(reduced.overlay_png(film)).own_output
