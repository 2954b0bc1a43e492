"""A measurement report (TID 1500) that OHIF opens as editable Cobb angles.

OHIF needs every measurement group to have coordinates, under the group's first number, as one
polyline of four points. It takes its tool from the tracking identifier and its label from the
comment.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset, uid

from ...errors import InputError
from ...measure.curves import Curve
from ...measure.measurement import Measurement
from ...measure.status import REASONS
from ...measure.stored import to_fields
from ...quiet import quietly
from ...read.dicom_tags import numbers
from ...read.film import Film, aspect_of
from ...read.own_output import OWN_SCHEME
from ...version import __version__
from ..text import alignment
from .content import (
    COBB_ANGLE,
    CONTEXT,
    IMAGING_MEASUREMENTS,
    MEASUREMENT_GROUP,
    MODIFIER,
    Code,
    assign,
    coded,
    container,
    dataset,
    item,
    number,
    template,
    text,
)
from .instance import (
    VLDET_UID,
    Reference,
    derived_uid,
    edits_of,
    header_of,
    new_instance,
    output_reference,
    standing,
)
from .lines import report_lines
from .stored import embed_result, read_report

SERIES_NUMBER = 9001
OHIF_COBB_TOOL = "Cornerstone3DTools@^0.1.0:CobbAngle"
MOST_MEANING = 64  # characters
MOST_OBLONG = 0.002  # from a pixel aspect of 1; it costs OHIF's angle under 0.25 degree

MEASUREMENT_REPORT = Code("126000", "DCM", "Imaging Measurement Report")
# OHIF shows this title's report as text. Under the usual one, it shows nothing but the lines.
TEXT_REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en", "RFC5646", "English")
OBSERVER_TYPE, DEVICE = Code("121005", "DCM", "Observer Type"), Code("121007", "DCM", "Device")
OBSERVER_UID = Code("121012", "DCM", "Device Observer UID")
OBSERVER_NAME = Code("121013", "DCM", "Device Observer Name")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
SOURCE_OF_MEASUREMENT = Code("121112", "DCM", "Source of Measurement")
COMMENT = Code("121106", "DCM", "Comment")
QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
DEGREES, MILLIMETRES = Code("deg", "UCUM", "degrees"), Code("mm", "UCUM", "mm")


def structured_report(result: Measurement, film: Film, predecessor: Any = None) -> Dataset:
    with quietly("The source's header cannot go into a DICOM report"):
        source = Reference.to(header_of(film), "the source")
        earlier = _predecessor(result, source, predecessor)
        revision = [earlier.instance, *edits_of(result)] if earlier else []
        own = output_reference(uid.ComprehensiveSRStorage, result, source, *revision)
        report = new_instance(result, film, own, SERIES_NUMBER, "Cobb angles")
        title = MEASUREMENT_REPORT if ohif_can_draw(result, header_of(film)) else TEXT_REPORT
        report.update(container(title, _content(result, source, own)))
        del report.RelationshipType  # the root has no parent
        assign(
            report,
            Modality="SR",
            CompletionFlag="COMPLETE",
            PreliminaryFlag="PRELIMINARY",
            VerificationFlag="UNVERIFIED",
            ContentTemplateSequence=template("1500"),
            CurrentRequestedProcedureEvidenceSequence=source.study_sequence(),
            ReferencedPerformedProcedureStepSequence=[],
            PerformedProcedureCodeSequence=[],
            CodingSchemeIdentificationSequence=[
                dataset(CodingSchemeDesignator=OWN_SCHEME, CodingSchemeName="vldet codes")
            ],
        )
        if earlier:
            report.PredecessorDocumentsSequence = earlier.study_sequence()
        embed_result(report, json.dumps(to_fields(result)))
        return report


def ohif_can_draw(result: Measurement, header: Dataset) -> bool:
    """OHIF 3.13 exchanges the two pixel spacings as it places a line, and so shows a wrong angle
    unless pixels are square. It goes by the header, whatever a keyword told vldet."""
    stated = (aspect_of(numbers(header, tag)) for tag in ("PixelSpacing", "ImagerPixelSpacing"))
    aspects = (result.image.pixel_aspect, next(filter(None, stated), 1.0))
    return bool(result.curves) and all(abs(aspect - 1) <= MOST_OBLONG for aspect in aspects)


def _predecessor(result: Measurement, source: Reference, given: Any) -> Reference | None:
    if given is None:
        automatic = output_reference(uid.ComprehensiveSRStorage, result, source)
        return automatic if result.edited else None
    earlier = Reference.to(read_report(given), "the predecessor")
    if earlier.study != source.study:
        raise InputError("The predecessor belongs to another study than the film.")
    return earlier


def _content(result: Measurement, source: Reference, own: Reference) -> Iterator[Dataset]:
    yield coded(LANGUAGE, ENGLISH, MODIFIER)
    yield coded(OBSERVER_TYPE, DEVICE, CONTEXT)
    yield item(CONTEXT, "UIDREF", OBSERVER_UID, UID=VLDET_UID)
    yield text(OBSERVER_NAME, "vldet", CONTEXT)
    yield coded(PROCEDURE_REPORTED, IMAGING_PROCEDURE, MODIFIER)
    algorithm = [
        text(ALGORITHM_NAME, "vldet", MODIFIER),
        text(ALGORITHM_VERSION, __version__, MODIFIER),
        text(ALGORITHM_PARAMETERS, f"model={result.model}", MODIFIER),
    ]
    if result.curves:
        groups = [_curve_group(result, curve, source, own) for curve in result.curves]
        yield container(IMAGING_MEASUREMENTS, [*algorithm, *groups])
    yield container(QUALITATIVE_EVALUATIONS, _evaluations(result))


def _finding(name: str, meaning: str, value: str | None = None) -> Dataset:
    return coded(Code.own(name), Code.own(meaning, value))


def _evaluations(result: Measurement) -> Iterator[Dataset]:
    yield _finding("Status", result.status)
    for code in result.reasons:
        fits = len(REASONS[code]) <= MOST_MEANING
        yield _finding("Reason", REASONS[code] if fits else code.replace("_", " "), code)
    yield _finding("Origin", "edited" if result.edited else "automatic")
    if result.posture:
        yield _finding("Posture", result.posture)
    if result.undone.quarter_turns:
        degrees = 90 * result.undone.quarter_turns
        yield _finding("Undone", f"turned {degrees} degrees anticlockwise", f"turn_{degrees}")
    if result.undone.inverted:
        yield _finding("Undone", "inversion")
    for figure in alignment(result):
        yield text(Code.own("Alignment"), figure)
    for sentence in (*result.messages, *result.notes, "For research use only."):
        yield text(COMMENT, sentence)


def _curve_group(result: Measurement, curve: Curve, source: Reference, own: Reference) -> Dataset:
    image = dataset(
        RelationshipType="SELECTED FROM",
        ValueType="IMAGE",
        ReferencedSOPSequence=source.sop_sequence(),
    )
    lines = item(
        "INFERRED FROM",
        "SCOORD",
        SOURCE_OF_MEASUREMENT,
        GraphicType="POLYLINE",
        GraphicData=report_lines(result, curve).ravel().tolist(),
        ContentSequence=[image],
    )
    low, high = curve.interval
    further = (
        (Code.own("90% interval from", "interval_low"), low, DEGREES),
        (Code.own("90% interval to", "interval_high"), high, DEGREES),
        (Code.own("Apex wedging"), curve.apex_wedge_deg, DEGREES),
        (Code.own("Apex translation"), curve.apex_translation_mm, MILLIMETRES),
    )
    kind = "major" if curve is result.major_curve else "minor"
    facts = {
        "Status": result.status,
        "Curve type": kind,
        "Upper end vertebra": curve.upper_level,
        "Lower end vertebra": curve.lower_level,
        "Apex": curve.apex_level,
        "Region": curve.region,
        "Convex side": curve.convex_side,
    }
    content = [
        text(TRACKING_IDENTIFIER, OHIF_COBB_TOOL, CONTEXT),
        item(CONTEXT, "UIDREF", TRACKING_UID, UID=derived_uid(own.instance, curve.ends)),
        number(COBB_ANGLE, curve.angle, DEGREES, ContentSequence=[lines]),
        *(number(name, value, unit) for name, value, unit in further if value is not None),
        *(_finding(name, value) for name, value in facts.items() if value),
        text(COMMENT, _label(result, curve, kind)),
    ]
    return container(MEASUREMENT_GROUP, content, ContentTemplateSequence=template("1501"))


def _label(result: Measurement, curve: Curve, kind: str) -> str:
    """All that OHIF shows beside an angle. It stays when a line is dragged, so it has no figure."""
    span = "-".join(map(result.vertebra_name, curve.ends))
    words = [f"{'' if result.levels else 'vertebrae '}{span} {kind}"]
    words += [result.posture] if result.posture else []
    if result.status == "ok":
        return f"{', '.join(words)} ({standing(result)})"
    # A narrow panel cuts a label short, so the warning comes first.
    reasons = ", ".join(code.replace("_", " ") for code in result.reasons)
    return f"REVIEW {', '.join(words)} ({reasons}{', edited' * result.edited})"
