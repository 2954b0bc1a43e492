"""A DICOM file or dataset as a `Film`."""

import io
from dataclasses import replace
from typing import Any, BinaryIO

from pydicom import Dataset, dcmread
from pydicom.pixels.processing import apply_color_lut

from ..errors import InputError
from ..quiet import quietly
from . import own_output
from .arrays import grey_pixels
from .dicom_pixels import stored_pixels
from .dicom_tags import items, number, numbers, text
from .dicom_tones import with_tones
from .dicom_view import orientation, posture, tagged_view
from .film import (
    Film,
    Origin,
    aspect_of,
    check_single,
    check_size,
    instance_digest,
    millimetres_of,
)
from .jpeg2000 import spare_levels

DAMAGED = "The DICOM file is truncated or damaged"
PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Each gives the distance between rows, then between columns. The first sound one counts.
SPACING_TAGS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
ITEM, SEQUENCE_DELIMITER = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0\0\0\0\0"
ELEMENT_HEADER = 12  # bytes of tag, VR and length


def read_dicom(file: BinaryIO, threads: int, linear: bool | None, full_size: bool) -> Film:
    with quietly(DAMAGED):
        _check_extent(dcmread(file, force=True, stop_before_pixels=True))
        pixels_at = file.tell()
        file.seek(0)
        dataset = dcmread(file, force=True)
        if not dataset:  # as pydicom leaves it when compressed pixels lack their closing delimiter
            file.seek(0)
            dataset = dcmread(io.BytesIO(_delimited(file.read(), pixels_at)), force=True)
    return read_dataset(dataset, threads, linear, full_size)


def read_dataset(dataset: Dataset, threads: int, linear: bool | None, full_size: bool) -> Film:
    with quietly(DAMAGED):
        if _is_own_output(dataset):
            return Film(own_output.BLANK, own_output=True, header=dataset)
        size = _check_extent(dataset)
        if not any(dataset.get(tag) for tag in PIXEL_TAGS):
            raise InputError("The DICOM file has no pixel data: it is no image, or is truncated.")
        if size is None:
            raise InputError(f"{DAMAGED}: it has no Rows or Columns.")
        quarter_turns, patient_left = orientation(dataset)
        is_palette = text(dataset, "PhotometricInterpretation") == "PALETTE COLOR"
        upright_size = size[::-1] if quarter_turns % 2 else size
        levels = 0 if full_size or is_palette else spare_levels(*upright_size)
        pixels, reduction = stored_pixels(dataset, size, levels, threads)
        instance = text(dataset, "SOPInstanceUID")
        stored = Film(
            grey_pixels(apply_color_lut(pixels, dataset) if is_palette else pixels),
            patient_left=patient_left,
            quarter_turns=quarter_turns,
            orientation_stated=patient_left is not None,
            tagged_view=tagged_view(dataset),
            posture=posture(dataset),
            header=dataset,
            instance_digest=instance_digest(instance) if instance else None,
            origin=Origin.of_reduction(size, reduction) if reduction > 1 else None,
        )
        return with_tones(replace(stored, **_pixel_shape(dataset)), dataset, linear)


def _delimited(content: bytes, pixels_at: int) -> bytes:
    """The file up to the last item of its compressed pixels, and then their delimiter."""
    end = pixels_at + ELEMENT_HEADER
    while content.startswith(ITEM, end):
        end += 8 + int.from_bytes(content[end + 4 : end + 8], "little")
    if end > len(content):
        raise InputError(f"{DAMAGED}.")
    return content[:end] + SEQUENCE_DELIMITER


def _check_extent(dataset: Dataset) -> tuple[int, int] | None:
    """The rows and columns, if the header has them."""
    check_single(int(number(dataset, "NumberOfFrames", 1)))
    size = [int(side) for tag in ("Rows", "Columns") for side in numbers(dataset, tag)]
    if len(size) != 2:
        return None
    check_size(*size)
    return size[0], size[1]


def _is_own_output(dataset: Dataset) -> bool:
    """An archive that rewrites the maker's name still keeps the coding scheme."""
    schemes = items(dataset, "CodingSchemeIdentificationSequence")
    return text(dataset, "Manufacturer") == own_output.NAME.upper() or any(
        text(scheme, "CodingSchemeDesignator") == own_output.OWN_SCHEME for scheme in schemes
    )


def _pixel_shape(dataset: Dataset) -> dict[str, Any]:
    for tag in SPACING_TAGS:
        spacing = numbers(dataset, tag)
        if aspect := aspect_of(spacing):
            if tag == "ImagerPixelSpacing":  # at the detector, where the spine's shadow is larger
                factor = max(number(dataset, "EstimatedRadiographicMagnificationFactor", 1), 1)
                spacing = [side / factor for side in spacing]
            return {"pixel_aspect": aspect, "spacing_mm": millimetres_of(spacing)}
    return {}
