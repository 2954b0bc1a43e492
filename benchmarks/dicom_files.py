"""Wrap pixels as DICOM in any of the usual encodings, for the benchmarks and the tests."""

import io
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from runtime.geometry import Array


def dicom_dataset(
    pixels: Array, syntax: uid.UID = uid.ExplicitVRLittleEndian, bits: int = 0, **tags: Any
) -> Dataset:
    bits = bits or 8 * pixels.itemsize
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.Modality = "DX"
    dataset.set_pixel_data(pixels, "MONOCHROME2" if pixels.ndim == 2 else "RGB", bits)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax.is_compressed:
        dataset.PixelData = encapsulate([bytes(_encode(pixels, syntax, bits))])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def dicom_bytes(dataset: Dataset) -> bytes:
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def _encode(pixels: Array, syntax: uid.UID, bits: int) -> Any:
    if syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=bits)
    patterns = pixels.view(f"u{pixels.itemsize}") & np.array(2**bits - 1, f"u{pixels.itemsize}")
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_encode(patterns)
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        return imagecodecs.jpeg8_encode(patterns, lossless=True, predictor=1, bitspersample=bits)
    return imagecodecs.jpeg8_encode(patterns, level=92, bitspersample=bits)
