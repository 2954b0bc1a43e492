"""The overlay as a DICOM image, for viewers that do not draw a structured report."""

from pydicom import Dataset, uid

from ...measure.measurement import Measurement
from ...quiet import quietly
from ...read.film import Film
from ..overlay import draw_overlay
from .content import assign
from .instance import Reference, edits_of, header_of, new_instance, output_reference

SERIES_NUMBER = 9002
ORIENTATIONS = {"left": ["R", "F"], "right": ["L", "F"], None: None}  # by the patient's left


def secondary_capture(result: Measurement, film: Film) -> Dataset:
    header = header_of(film)
    picture = draw_overlay(result, film)
    with quietly("The source's header cannot go into a DICOM image"):
        source = Reference.to(header, "the source")
        own = output_reference(uid.SecondaryCaptureImageStorage, result, source, *edits_of(result))
        capture = new_instance(result, film, own, SERIES_NUMBER, "overlay")
        capture.set_pixel_data(picture, "RGB", 8, generate_instance_uid=False)
        assign(
            capture,
            Modality="OT",
            ConversionType="WSD",
            ImageType=["DERIVED", "SECONDARY"],
            Laterality=None,
            PatientOrientation=ORIENTATIONS[result.image.patient_left],
            SourceImageSequence=source.sop_sequence(),
        )
        if "BurnedInAnnotation" in header:
            capture.BurnedInAnnotation = header.BurnedInAnnotation
        return capture
