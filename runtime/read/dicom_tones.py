"""From stored values to tones. Preprocessing finds its own window, so a linear rescale or window
matters only by its sign."""

from dataclasses import replace

import cv2
import numpy as np
from pydicom import Dataset

from ..geometry import Array
from .dicom_shutters import shuttered
from .dicom_tags import items, number, numbers, text
from .film import Film
from .linear import logarithm

RINGING = np.ones((7, 7), np.uint8)  # how far a wavelet spreads an edge in a reduced film


def with_tones(stored: Film, dataset: Dataset, linear: bool | None) -> Film:
    """Find the polarity, and apply the logarithm or the tables, the padding and the shutters."""
    # Both tags state the one inversion, so either is enough.
    inverted = (
        text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or text(dataset, "PresentationLUTShape") == "INVERSE"
    )
    film = replace(stored, inverted=inverted, polarity_stated=True)
    linear = _is_raw(dataset) if linear is None else linear
    film = _from_raw(film, dataset) if linear else _through_tables(film, dataset)
    return _blanked(film, _padding(stored, dataset), shuttered(dataset, film))


def _is_raw(dataset: Dataset) -> bool:
    relationship = text(dataset, "PixelIntensityRelationship")
    intent = text(dataset, "PresentationIntentType")
    # A device may leave LIN on an image that it has since processed for the eye.
    if relationship:
        return relationship == "LIN" and intent != "FOR PRESENTATION"
    return intent == "FOR PROCESSING"


def _from_raw(film: Film, dataset: Dataset) -> Film:
    intensity = film.pixels
    rises = number(dataset, "PixelIntensityRelationshipSign", 1) >= 0
    if not rises:
        bits = min(max(number(dataset, "BitsStored", 0), 1), 32) - (intensity.dtype.kind == "i")
        intensity = np.subtract(max(2**bits - 1, intensity.max()), intensity, dtype=np.float32)
    # Bone takes intensity away, whichever way the header would have it displayed.
    agreed = film.inverted == rises
    pixels = logarithm(intensity)
    return replace(film, pixels=pixels, linear=True, inverted=True, polarity_stated=agreed)


def _through_tables(film: Film, dataset: Dataset) -> Film:
    stored, slope = film.pixels, number(dataset, "RescaleSlope", 1) or 1
    modality, voi = (_table(dataset, tag) for tag in ("ModalityLUTSequence", "VOILUTSequence"))
    # Some devices rescale to optical density, in which bone is low, and still show it bright.
    film = replace(film, polarity_stated=slope > 0 or modality is not None)
    if not ((modality or voi) and stored.dtype.kind in "iu" and stored.itemsize <= 2):
        return replace(film, inverted=film.inverted != (slope < 0))
    # One entry for each bit pattern, so that the film is touched once.
    unsigned = np.dtype(f"u{stored.itemsize}")
    tones = np.arange(256**stored.itemsize).astype(unsigned).view(stored.dtype).astype(float)
    if modality:
        tones = _look_up(tones, *modality)
    else:
        tones = tones * slope + number(dataset, "RescaleIntercept", 0)
    if voi:
        tones = _look_up(tones, *voi)
    return replace(film, pixels=tones.clip(-1e9, 1e9).astype(np.float32)[stored.view(unsigned)])


def _table(dataset: Dataset, keyword: str) -> tuple[float, Array] | None:
    """The first input value and the entries of a look-up table."""
    for item in items(dataset, keyword):
        descriptor, content = numbers(item, "LUTDescriptor"), item.get("LUTData")
        if len(descriptor) != 3:
            continue
        if isinstance(content, bytes):
            order = ">" if dataset.original_encoding[1] is False else "<"
            packed = len(content) < 2 * (descriptor[0] or 2**16) and descriptor[2] <= 8
            dtype = np.dtype("u1" if packed else f"{order}u2")
            entries = np.frombuffer(content, dtype, len(content) // dtype.itemsize).astype(float)
        else:
            entries = np.array(numbers(item, "LUTData"))
        if len(entries) > 1:
            return descriptor[1], entries
    return None


def _look_up(tones: Array, first: float, entries: Array) -> Array:
    """Past its ends a table goes on at its mean slope. A viewer clips there, which would flatten
    the spine if the table is short."""
    if first >= 2**15 and tones.min() < 0:  # a negative start, written as unsigned
        first -= 2**16
    inputs = first + np.arange(len(entries))
    beyond = tones - tones.clip(inputs[0], inputs[-1])
    slope = (entries[-1] - entries[0]) / (len(entries) - 1)
    return np.asarray(np.interp(tones, inputs, entries) + beyond * slope)


def _padding(stored: Film, dataset: Dataset) -> Array | None:
    for value in numbers(dataset, "PixelPaddingValue")[:1]:
        low, high = sorted((value, number(dataset, "PixelPaddingRangeLimit", value)))
        padding = (stored.pixels >= low) & (stored.pixels <= high)
        return cv2.dilate(padding.view(np.uint8), RINGING).view(bool) if stored.origin else padding
    return None


def _blanked(film: Film, padding: Array | None, hidden: Array | None) -> Film:
    """Give what is no part of the picture the tone of air, so that it spoils no window."""
    masks = [mask for mask in (padding, hidden) if mask is not None]
    if not masks or not (tissue := film.pixels[~np.logical_or.reduce(masks)]).size:
        return film
    darkest, brightest = tissue.min(), tissue.max()
    blank = np.zeros(film.pixels.shape, bool) if hidden is None else hidden
    if padding is not None:
        # Padding next to the tissue's range may be saturated tissue.
        reach = 0.05 * (float(brightest) - float(darkest))
        blank |= (film.pixels < float(darkest) - reach) | (film.pixels > float(brightest) + reach)
    air = brightest if film.inverted else darkest
    return replace(film, pixels=np.where(blank, air, film.pixels))
