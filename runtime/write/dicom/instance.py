"""What the report and the capture share: their source, their UIDs and their general modules."""

import io
import json
import uuid
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from ...errors import InputError
from ...measure.measurement import Measurement
from ...quiet import quietly
from ...read.film import Film
from ...version import __version__
from .content import assign, dataset, plain
from .study import patient_and_study

VLDET_UID = "2.25.156493860226937105839316406285712204153"  # vldet itself, as a device
NAMESPACE = uuid.UUID(int=int(VLDET_UID.removeprefix("2.25.")))


@dataclass(frozen=True)
class Reference:
    """Where an object lies in the archive."""

    study: str
    series: str
    sop_class: str
    instance: str

    @classmethod
    def to(cls, header: Dataset, what: str) -> "Reference":
        keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
        for keyword in keywords:
            if not header.get(keyword):
                raise InputError(f"DICOM output refers to {what}, which has no {keyword}.")
        return cls(*(str(header.get(keyword)) for keyword in keywords))

    def sop_sequence(self) -> list[Dataset]:
        return [
            dataset(ReferencedSOPClassUID=self.sop_class, ReferencedSOPInstanceUID=self.instance)
        ]

    def study_sequence(self) -> list[Dataset]:
        series = dataset(SeriesInstanceUID=self.series, ReferencedSOPSequence=self.sop_sequence())
        return [dataset(StudyInstanceUID=self.study, ReferencedSeriesSequence=[series])]


def header_of(film: Film) -> Dataset:
    if film.header is None:
        raise InputError("DICOM output joins the source's study, so the source must be DICOM.")
    return film.header


def derived_uid(*parts: Any) -> str:
    """The same parts give the same UID on any machine: a name-based UUID (PS3.5, B.2)."""
    return f"2.25.{uuid.uuid5(NAMESPACE, json.dumps(parts)).int}"


def output_reference(
    sop_class: str, result: Measurement, source: Reference, *revision: Any
) -> Reference:
    """The UIDs of an output. With no `revision`, they are those of the automatic one.

    They come from what decides the measurement and not from its numbers, whose last digits may
    differ between two machines that are sent the same film.
    """
    inputs = (source.study, source.instance, asdict(result.image), result.model, __version__)
    instance = derived_uid(sop_class, *inputs, *revision)
    return Reference(source.study, derived_uid(instance, "series"), sop_class, instance)


def edits_of(result: Measurement) -> list[Any]:
    """What tells one correction of a result from another."""
    if not result.edited:
        return []
    return [result.landmarks.round(3).tolist(), result.levels, [c.ends for c in result.curves]]


def new_instance(
    result: Measurement, film: Film, own: Reference, series_number: int, title: str
) -> Dataset:
    output = patient_and_study(header_of(film))
    now = datetime.now()
    date, time = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    assign(
        output,
        SOPClassUID=own.sop_class,
        SOPInstanceUID=own.instance,
        SeriesInstanceUID=own.series,
        SeriesNumber=series_number,
        SeriesDescription=f"vldet {standing(result)}: {title}",  # lists cut off its end
        SeriesDate=date,
        SeriesTime=time,
        InstanceNumber=1,
        ContentDate=date,
        ContentTime=time,
        Manufacturer="vldet",  # by which vldet knows its own outputs
        ManufacturerModelName=plain(result.model)[:64],
        SoftwareVersions=__version__,
    )
    output.file_meta = FileMetaDataset()
    assign(
        output.file_meta,
        FileMetaInformationGroupLength=0,  # filled in as it is written
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=own.sop_class,
        MediaStorageSOPInstanceUID=own.instance,
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        ImplementationClassUID=VLDET_UID,
        ImplementationVersionName="vldet",
    )
    output.preamble = bytes(128)  # so that a plain `save_as` writes a whole DICOM file
    return output


def dicom_bytes(output: Dataset) -> bytes:
    buffer = io.BytesIO()
    with quietly("The source's header cannot be written into a DICOM file"):
        output.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def standing(result: Measurement) -> str:
    """The status for a clinician, to whom "ok" would read as "healthy"."""
    status = "measured" if result.status == "ok" else result.status
    return f"{status}, edited" if result.edited else status
