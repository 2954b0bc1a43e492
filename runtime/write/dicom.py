"""A structured report and a secondary capture, both in the source's study."""

import copy
from typing import Any

import highdicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from ..errors import InputError
from ..measure.curves import Curve
from ..measure.status import REASONS
from ..quiet import quietly
from ..read.film import Film
from ..result import Result
from ..version import __version__
from .overlay import draw_overlay

COBB_ANGLE = Code("285285000", "SCT", "Cobb angle")
DEGREES = Code("deg", "UCUM", "degrees")
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
SOURCE_OF_MEASUREMENT = Code("121112", "DCM", "Source of Measurement")
OWN_SCHEME = "99VLDET"
OBSERVER_UID = "2.25.156493860226937105839316406285712204153"  # vldet itself, as a device
REPORT_SERIES, CAPTURE_SERIES = 9001, 9002

IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# These must be present, if only empty. A PACS matches on them, so they are copied as they stand.
PATIENT_AND_STUDY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)
COPIED_IF_PRESENT = (
    "IssuerOfPatientID",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
)


def structured_report(result: Result, film: Film) -> Dataset:
    with quietly("The source's header cannot go into a DICOM report"):
        source = _reference(film)
        observer = sr.ObserverContext(
            sr.CodedConcept("121007", "DCM", "Device"),
            sr.DeviceObserverIdentifyingAttributes(OBSERVER_UID, name="vldet"),
        )
        groups = [_curve_group(result, curve, source) for curve in result.curves]
        report = sr.ComprehensiveSR(
            evidence=[source],
            content=sr.MeasurementReport(
                sr.ObservationContext(observer_device_context=observer),
                procedure_reported=IMAGING_PROCEDURE,
                imaging_measurements=[_status_group(result), *groups],
            ),
            is_complete=True,
            is_final=False,
            is_verified=False,
            **_new_instance(result, REPORT_SERIES, "vldet Cobb angles"),
        )
        return _join_study(report, film)


def secondary_capture(result: Result, film: Film) -> Dataset:
    picture = draw_overlay(result, film)
    with quietly("The source's header cannot go into a DICOM image"):
        source = _reference(film)
        capture = highdicom.sc.SCImage(
            pixel_array=picture,
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            study_instance_uid=source.StudyInstanceUID,
            patient_orientation=("R" if result.image.patient_left == "left" else "L", "F"),
            **_new_instance(result, CAPTURE_SERIES, "vldet overlay"),
        )
        if not result.image.patient_left:
            capture.PatientOrientation = []
        capture.Laterality = ""
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.SOPClassUID
        reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
        capture.SourceImageSequence = [reference]
        return _join_study(capture, film, "BurnedInAnnotation")


def _reference(film: Film) -> Dataset:
    """The source's identifiers with a blank patient, as highdicom refuses real headers' faults."""
    header = film.header
    if header is None:
        raise InputError("DICOM output joins the source's study, so the source must be DICOM.")
    reference = Dataset()
    for keyword in IDENTIFIERS:
        if not header.get(keyword):
            raise InputError(f"DICOM output refers to the source, which has no {keyword}.")
        setattr(reference, keyword, header.get(keyword))
    for keyword in PATIENT_AND_STUDY:
        setattr(reference, keyword, None)
    return reference


def _new_instance(result: Result, series_number: int, title: str) -> dict[str, Any]:
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": series_number,
        "series_description": f"{title} ({result.status})",
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "vldet",
        "manufacturer_model_name": result.model,
        "software_versions": __version__,
    }


def _join_study(output: Dataset, film: Film, *also: str) -> Dataset:
    assert film.header is not None
    copied = Dataset()
    for keyword in (*PATIENT_AND_STUDY, *COPIED_IF_PRESENT, *also):
        if keyword in film.header:
            copied[keyword] = copy.deepcopy(film.header[keyword])
    for element in copied:
        # A name remembers its old bytes, which would be written under the new character set.
        is_name = element.VR == "PN" and element.VM == 1
        output.add_new(element.tag, element.VR, str(element.value) if is_name else element.value)
    output.SpecificCharacterSet = "ISO_IR 192"
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = OWN_SCHEME, "vldet codes"
    output.CodingSchemeIdentificationSequence = [scheme]
    return output


def _own_code(meaning: str, value: str | None = None) -> Code:
    return Code((value or meaning).lower().replace(" ", "_"), OWN_SCHEME, meaning)


def _finding(name: str, meaning: str, value: str | None = None) -> sr.QualitativeEvaluation:
    return sr.QualitativeEvaluation(_own_code(name), _own_code(meaning, value))


def _group(name: str, **content: Any) -> sr.MeasurementsAndQualitativeEvaluations:
    tracking = sr.TrackingIdentifier(highdicom.UID(), name)
    return sr.MeasurementsAndQualitativeEvaluations(tracking, **content)


def _status_group(result: Result) -> sr.MeasurementsAndQualitativeEvaluations:
    findings = [
        _finding("Status", result.status),
        *(_finding("Reason", REASONS[code], code) for code in result.reasons),
        _finding("Origin", "edited" if result.edited else "automatic"),
    ]
    return _group("Analysis status", qualitative_evaluations=findings)


def _curve_group(
    result: Result, curve: Curve, source: Dataset
) -> sr.MeasurementsAndQualitativeEvaluations:
    image = sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID)
    angle = sr.Measurement(
        COBB_ANGLE,
        round(curve.angle, 2),
        DEGREES,
        algorithm_id=sr.AlgorithmIdentification("vldet", __version__, [f"model={result.model}"]),
        referenced_coordinates=[
            sr.CoordinatesForMeasurement("POLYLINE", line, image, purpose=SOURCE_OF_MEASUREMENT)
            for line in _within_image(result, curve)
        ],
    )
    facts = {
        "Status": result.status,
        "Curve type": "major" if curve is result.major_curve else "minor",
        "Upper end vertebra": curve.upper_level,
        "Lower end vertebra": curve.lower_level,
        "Apex": curve.apex_level,
        "Region": curve.region,
        "Convex side": curve.convex_side,
    }
    findings = [_finding(name, value) for name, value in facts.items() if value]
    name = f"Curve {result.curves.index(curve) + 1}"
    return _group(name, measurements=[angle], qualitative_evaluations=findings)


def _within_image(result: Result, curve: Curve) -> list[Any]:
    """The endplate lines, each moved whole onto the image, where DICOM requires them to lie."""
    size = (result.image.width, result.image.height)
    return [
        line - line.min(axis=0).clip(max=0) - (line.max(axis=0) - size).clip(min=0)
        for line in result.endplate_lines(curve)
    ]
