"""What a DICOM header says of the view, the posture, the spacing and the maker."""

import io

import numpy as np
import pytest
from forms import dicom
from pydicom import Dataset, dcmread
from pydicom.sr._snomed_dict import mapping
from pydicom.sr.codedict import codes

from runtime.read import read_film

PIXELS = np.arange(48, dtype=np.uint8).reshape(8, 6)


def film_with(**tags):
    return read_film(dicom(PIXELS, **tags))


def code(value, meaning="", **tags):
    item = Dataset()
    item.update({"CodeValue": value, "CodeMeaning": meaning, **tags})
    return [item]


def test_every_dx_view_in_both_coding_schemes():
    concepts = codes.cid4010.concepts.values()
    assert len(concepts) > 40
    for concept in concepts:
        name = concept.meaning.lower()
        expected = "oblique"
        if name in ("frontal", "antero-posterior", "postero-anterior"):
            expected = None
        elif "oblique" not in name and ("lateral" in name or name == "sagittal"):
            expected = "lateral"
        for value in (concept.value, mapping["SCT"][concept.value]):
            assert film_with(ViewCodeSequence=code(value)).tagged_view == expected, name


@pytest.mark.parametrize(
    ("position", "view"),
    [
        *((name, "lateral") for name in ("LL", "RL", "RLD", "LAT", "LEFT LATERAL", "LAT_ERECT")),
        *((name, "oblique") for name in ("LLO", "RLO", "LAO", "RPO", "OBL", "AP OBLIQUE")),
        *((name, None) for name in ("AP", "PA", "", "AP_LAT", "LATERAL BENDING", "FULL SPINE")),
    ],
)
def test_view_positions(position, view):
    assert film_with(ViewPosition=position).tagged_view == view
    assert film_with(ViewCodeSequence=code("private", position.lower())).tagged_view == view


@pytest.mark.parametrize(
    ("directions", "view", "stated"),
    [
        ("L\\F", None, True),
        ("RF\\FL", None, True),
        ("H\\L", None, True),
        ("LEFT\\FOOT", None, True),
        ("LP\\F", "oblique", True),
        ("F\\RA", "oblique", True),
        ("PL\\F", "oblique", False),
        ("A\\F", "lateral", False),
        ("F\\P", "lateral", False),
        ("AP\\PA", None, False),
        ("L\\R", None, False),
        ("L", None, False),
        ("", None, False),
    ],
)
def test_patient_orientations(directions, view, stated):
    film = film_with(PatientOrientation=directions)
    assert (film.tagged_view, film.orientation_stated) == (view, stated)


ERECT = code("C86043")
LYING = code("102538003", PatientOrientationModifierCodeSequence=code("40199007"))


@pytest.mark.parametrize(
    ("tags", "posture"),
    [
        ({}, None),
        ({"SeriesDescription": "AP left bending"}, "bending"),
        ({"SeriesDescription": "SPINE_SIDEBEND_R"}, "bending"),
        ({"SeriesDescription": "Lateral flexion", "PatientPosition": "HFS"}, "bending"),
        ({"ImageComments": "fulcrum", "PatientOrientationCodeSequence": ERECT}, "bending"),
        ({"ProtocolName": "Supine traction"}, "traction"),
        ({"PerformedProtocolCodeSequence": code("x", "Traktion")}, "traction"),
        ({"ViewCodeSequence": code("x", ViewModifierCodeSequence=code("y", "bend"))}, "bending"),
        ({"PatientOrientationCodeSequence": LYING}, "supine"),
        ({"PatientPosition": "HFS"}, "supine"),
        ({"SeriesDescription": "Rachis couché", "SpecificCharacterSet": "ISO_IR 192"}, "supine"),
        ({"StudyDescription": "Scoliosis bending"}, "bending"),
        ({"StudyDescription": "Scoliosis with bending", "SeriesDescription": "PA"}, None),
        ({"ProtocolName": "Scoliosis bending", "SeriesDescription": "PA standing"}, None),
        ({"PatientPosition": "HFS", "PatientOrientationCodeSequence": ERECT}, None),
        ({"SeriesDescription": "PA w/o bending"}, None),
        ({"SeriesDescription": "Bone subtraction"}, None),
    ],
)
def test_postures(tags, posture):
    assert film_with(**tags).posture == posture


def test_free_text_keeps_its_bytes_for_the_report():
    header = film_with(StudyDescription="Wirbelsäule").header
    assert header.get_item("StudyDescription").value == "Wirbelsäule ".encode("latin-1")


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"PixelSpacing": [0.1, 0.2], "ImagerPixelSpacing": [0.3, 0.3]}, (0.1, 0.2)),
        ({"ImagerPixelSpacing": [0.3, 0.3]}, (0.3, 0.3)),
        (
            {"ImagerPixelSpacing": [0.3, 0.3], "EstimatedRadiographicMagnificationFactor": 1.2},
            (0.25, 0.25),
        ),
        ({"PixelSpacing": [1, 1]}, None),
        ({"PixelAspectRatio": [4, 3]}, None),
        ({}, None),
    ],
)
def test_millimetres_only_where_they_are_known(tags, spacing):
    assert film_with(**tags).spacing_mm == spacing


def test_what_keywords_state():
    plain = read_film(PIXELS)
    assert not (plain.polarity_stated or plain.orientation_stated or plain.spacing_mm)
    assert film_with().polarity_stated
    assert read_film(PIXELS, inverted=False).polarity_stated
    assert read_film(PIXELS, pixel_spacing=0.14).spacing_mm == (0.14, 0.14)
    assert read_film(dicom(PIXELS, PixelSpacing=[0.2, 0.2]), (2, 1)).spacing_mm is None


def test_a_negative_slope_leaves_the_polarity_open():
    film = film_with(RescaleSlope=-10, RescaleIntercept=3000)
    assert film.inverted and not film.polarity_stated


def test_own_dicom_objects_are_known_with_or_without_pixels():
    scheme = Dataset()
    scheme.CodingSchemeDesignator = "99VLDET"
    assert film_with(Manufacturer="other", CodingSchemeIdentificationSequence=[scheme]).own_output
    report = dcmread(io.BytesIO(dicom(PIXELS, Manufacturer="vldet")))
    del report.PixelData, report.Rows, report.Columns
    assert read_film(report).own_output
    assert not film_with(Manufacturer="other").own_output
