"""What a DICOM header says of its film: polarity, tables, pixel shape, orientation and view."""

import hashlib
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_color_lut

from ..errors import InputError
from ..geometry import Array
from ..quiet import quietly
from .arrays import grey_pixels
from .dicom_pixels import stored_pixels
from .film import Film, Side, aspect_of, check_single, check_size

DAMAGED = "The DICOM file is truncated or damaged"
PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Each gives the distance between rows, then between columns. The first sound one counts.
SPACING_TAGS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
LATERAL_POSITIONS = {"LL", "RL", "LAT", "LATERAL"}
# Lateral, left lateral and right lateral, in SNOMED CT and in the older SNOMED RT.
LATERAL_CODES = {"399067008", "399173006", "399198007", "R-102CD", "R-10236", "R-10232"}
# For where the feet lie: the turn that brings the head up, and then the direction of the rows.
UPRIGHT = {(1, "F"): (0, 1), (0, "H"): (1, 1), (1, "H"): (2, -1), (0, "F"): (3, -1)}


def read_dicom(file: BinaryIO, threads: int) -> Film:
    with quietly(DAMAGED):
        _check_extent(dcmread(file, force=True, stop_before_pixels=True))
        file.seek(0)
        return read_dataset(dcmread(file, force=True), threads)


def read_dataset(dataset: Dataset, threads: int) -> Film:
    with quietly(DAMAGED):
        _check_extent(dataset)
        if not any(dataset.get(tag) for tag in PIXEL_TAGS):
            raise InputError("The DICOM file has no pixel data: it is no image, or is truncated.")
        pixels = stored_pixels(dataset, threads)
        photometric = _text(dataset, "PhotometricInterpretation")
        if photometric == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset)
        # Both tags state the one inversion, so either is enough.
        inverted = (
            photometric == "MONOCHROME1" or _text(dataset, "PresentationLUTShape") == "INVERSE"
        )
        pixels, inverted = _tones(grey_pixels(pixels), inverted, dataset)

        aspects = (aspect_of(_values(dataset, tag)) for tag in SPACING_TAGS)
        directions = [str(value).upper()[:1] for value in _values(dataset, "PatientOrientation")]
        quarter_turns, patient_left = _orientation(directions)
        instance = _text(dataset, "SOPInstanceUID")
        return Film(
            pixels,
            pixel_aspect=next(filter(None, aspects), 1.0),
            inverted=inverted,
            patient_left=patient_left,
            quarter_turns=quarter_turns,
            polarity_stated=True,
            orientation_stated=patient_left is not None,
            tagged_view="lateral" if _is_lateral(dataset, directions) else None,
            header=dataset,
            instance_digest=hashlib.sha256(instance.encode()).hexdigest()[:16]
            if instance
            else None,
        )


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    """A tag's values; none where it is absent, empty or cannot be parsed."""
    try:
        value = dataset.get(keyword)
    except (ValueError, OverflowError):
        return []
    if isinstance(value, MultiValue | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def _text(dataset: Dataset, keyword: str) -> str:
    return str(next(iter(_values(dataset, keyword)), "")).strip().upper()


def _number(dataset: Dataset, keyword: str, default: float) -> float:
    try:
        number = float(_text(dataset, keyword))
    except ValueError:
        return default
    return number if np.isfinite(number) else default


def _check_extent(dataset: Dataset) -> None:
    check_single(int(_number(dataset, "NumberOfFrames", 1)))
    if "Rows" in dataset and "Columns" in dataset:
        check_size(dataset.Rows, dataset.Columns)


def _tones(stored: Array, inverted: bool, dataset: Dataset) -> tuple[Array, bool]:
    """Apply look-up tables and padding. Preprocessing finds its own window, so a linear rescale
    or window matters only by its sign."""
    slope = _number(dataset, "RescaleSlope", 1) or 1
    modality, voi = (_table(dataset, tag) for tag in ("ModalityLUTSequence", "VOILUTSequence"))
    pixels = stored
    if (modality or voi) and stored.dtype.kind in "iu" and stored.itemsize <= 2:
        # One entry for each bit pattern, so that the film is touched once.
        unsigned = np.dtype(f"u{stored.itemsize}")
        tones = np.arange(256**stored.itemsize).astype(unsigned).view(stored.dtype).astype(float)
        if modality:
            tones = _look_up(tones, *modality)
        else:
            tones = tones * slope + _number(dataset, "RescaleIntercept", 0)
        if voi:
            tones = _look_up(tones, *voi)
        pixels = tones.astype(np.uint16)[stored.view(unsigned)]
    elif slope < 0:
        inverted = not inverted

    padding = _number(dataset, "PixelPaddingValue", np.nan)
    if np.isfinite(padding):
        low, high = sorted((padding, _number(dataset, "PixelPaddingRangeLimit", padding)))
        is_image = (stored < low) | (stored > high)
        if is_image.any():
            tissue = pixels[is_image]
            darkest, brightest = tissue.min(), tissue.max()
            # Padding next to the tissue's range may be saturated tissue, and spoils no window.
            reach = 0.05 * (float(brightest) - float(darkest))
            far = (pixels < float(darkest) - reach) | (pixels > float(brightest) + reach)
            pixels = np.where(far, brightest if inverted else darkest, pixels)
    return pixels, inverted


def _table(dataset: Dataset, keyword: str) -> tuple[int, Array] | None:
    """The first input value and the entries of a look-up table."""
    for item in dataset.get(keyword) or ():
        descriptor, content = _values(item, "LUTDescriptor"), item.get("LUTData")
        if len(descriptor) == 3 and content:
            if not isinstance(content, bytes):
                return descriptor[1], np.atleast_1d(np.array(content))
            order = ">" if dataset.original_encoding[1] is False else "<"
            packed = len(content) < 2 * (descriptor[0] or 2**16) and descriptor[2] <= 8
            return descriptor[1], np.frombuffer(content, "u1" if packed else f"{order}u2")
    return None


def _look_up(tones: Array, first: int, entries: Array) -> Array:
    if first >= 2**15 and tones.min() < 0:  # a negative start, written as unsigned
        first -= 2**16
    return np.asarray(np.interp(tones, first + np.arange(len(entries)), entries).round())


def _orientation(directions: list[str]) -> tuple[int, Side | None]:
    """From the patient's directions along a row and down a column."""
    if len(directions) == 2:
        for (axis, direction), (quarter_turns, sign) in UPRIGHT.items():
            if directions[axis] == direction and directions[1 - axis] in ("L", "R"):
                rows_run_left = (directions[1 - axis] == "L") == (sign > 0)
                return quarter_turns, "right" if rows_run_left else "left"
    return 0, None


def _is_lateral(dataset: Dataset, directions: list[str]) -> bool:
    codes = {_text(item, "CodeValue") for item in dataset.get("ViewCodeSequence") or ()}
    return bool(
        _text(dataset, "ViewPosition") in LATERAL_POSITIONS
        or codes & LATERAL_CODES
        or {"A", "P"} & set(directions)
    )
