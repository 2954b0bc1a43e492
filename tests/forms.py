"""The ways in which one film can be stored. Each takes uint8 pixels and gives a source."""

import io

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames

from benchmarks.dicom_files import dicom_bytes, dicom_dataset

PATIENT = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Müller^Zoë",
    "PatientID": "ID-4711",
    "PatientBirthDate": "20090203",
    "PatientSex": "F",
    "StudyDate": "20240506",
}
LOSSLESS_SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
)


def dicom(pixels, *arguments, **tags):
    return dicom_bytes(dicom_dataset(np.ascontiguousarray(pixels), *arguments, **tags))


def deep(pixels, bits=12):
    return pixels.astype(np.uint16) << (bits - 8)


def signed(pixels):
    return deep(pixels).astype(np.int16) - 2048


def encoded(pixels, suffix):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def with_exif(pixels, orientation, kind):
    """Stored so that a viewer that obeys `orientation` shows `pixels`."""
    flips = Image.Transpose
    undo = {
        2: flips.FLIP_LEFT_RIGHT,
        3: flips.ROTATE_180,
        4: flips.FLIP_TOP_BOTTOM,
        5: flips.TRANSPOSE,
        6: flips.ROTATE_90,
        7: flips.TRANSVERSE,
        8: flips.ROTATE_270,
    }
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    image = Image.fromarray(pixels).transpose(undo[orientation])
    image.save(buffer, kind, exif=exif, quality=95 if kind == "JPEG" else None, compress_level=1)
    return buffer.getvalue()


def table(entries, first=0):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, 16])
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]


def raw_tag(pixels, keyword, text):
    """A file whose decimal tag holds text that pydicom would refuse to write."""
    stand_in = "7" * len(text)
    return dicom(pixels, **{keyword: stand_in}).replace(stand_in.encode(), text.encode(), 1)


def with_marker(pixels):
    marked = deep(pixels)
    size = pixels.shape[1] // 12
    marked[size : 2 * size, size : 2 * size] = 65535
    return marked


def padded(pixels):
    framed = np.pad(signed(pixels), ((0, 0), (40, 40)), constant_values=-32000)
    dataset = dicom_dataset(framed)
    dataset.add_new("PixelPaddingValue", "SS", -32000)
    return dicom_bytes(dataset)


def undelimited(pixels, syntax, trailer=b""):
    return dicom(deep(pixels), syntax, bits=12)[:-8] + trailer


def with_padded_frame(pixels, syntax):
    dataset = dicom_dataset(deep(pixels), syntax, bits=12)
    dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData)) + bytes(512)])
    return dicom_bytes(dataset)


def raw(pixels):
    """What a 14-bit detector counts behind this much tissue."""
    return np.round(16000 * np.exp(pixels * (-5 / 255))).astype(np.uint16)


def squeezed(pixels, across=1.0, down=1.0):
    return cv2.resize(pixels, None, fx=across, fy=down, interpolation=cv2.INTER_AREA)


def read_only(pixels):
    view = pixels.view()
    view.flags.writeable = False
    return view


MONOCHROME1 = {"PhotometricInterpretation": "MONOCHROME1"}
LOSSLESS = {
    "png": lambda p: encoded(p, ".png"),
    "png 16": lambda p: encoded(deep(p), ".png"),
    "png rgb": lambda p: encoded(np.dstack([p] * 3), ".png"),
    "png rgba 16": lambda p: encoded(deep(np.dstack([p, p, p, p * 0 + 255])), ".png"),
    "png grey and alpha": lambda p: imagecodecs.png_encode(np.dstack([p, p * 0 + 255]), level=1),
    "png exif": lambda p: with_exif(p, 6, "PNG"),
    "tiff 16": lambda p: tiff(deep(p), compression="lzw"),
    "tiff big-endian": lambda p: tiff(deep(p), byteorder=">"),
    "tiff planar rgb": lambda p: tiff(
        np.stack([p] * 3), photometric="rgb", planarconfig="separate"
    ),
    "tiff white is zero": lambda p: tiff(255 - p, photometric="miniswhite"),
    "bmp": lambda p: encoded(p, ".bmp"),
    "bmp rgb": lambda p: encoded(np.dstack([p] * 3), ".bmp"),
    "float array": lambda p: p.astype(np.float32) / 256,
    "double array": lambda p: p.astype(np.float64) - 1000,
    "int64 array": lambda p: p.astype(np.int64),
    "big-endian array": lambda p: deep(p).astype(">u2"),
    "strided array": lambda p: np.repeat(p[::-1], 2, axis=1)[::-1, ::2],
    "fortran array": np.asfortranarray,
    "read-only array": read_only,
    "rgb array": lambda p: np.dstack([p] * 3),
    "one channel": lambda p: p[..., None],
    "dataset": lambda p: dicom_dataset(p),
    "dicom 8": dicom,
    "dicom 10": lambda p: dicom(deep(p, 10), bits=10),
    "dicom 16": lambda p: dicom(deep(p, 16)),
    "dicom signed": lambda p: dicom(signed(p), bits=12),
    "dicom rgb": lambda p: dicom(np.dstack([p] * 3)),
    "dicom rgb jpeg-ls": lambda p: dicom(np.dstack([p] * 3), uid.JPEGLSLossless),
    "trailing bytes": lambda p: dicom(p, PixelData=p.tobytes() + bytes(2048)),
    "no delimiter": lambda p: undelimited(p, uid.JPEGLSLossless),
    "no delimiter, then zeros": lambda p: undelimited(p, uid.JPEGLosslessSV1, bytes(100)),
    **{
        f"padded frame of {syntax.keyword}": lambda p, s=syntax: with_padded_frame(p, s)
        for syntax in LOSSLESS_SYNTAXES[2:5]
    },
    "no preamble": lambda p: dicom(p)[132:],
    "monochrome1": lambda p: dicom(4095 - deep(p), bits=12, **MONOCHROME1),
    "monochrome1 inverse": lambda p: dicom(255 - p, PresentationLUTShape="INVERSE", **MONOCHROME1),
    "monochrome2 inverse": lambda p: dicom(255 - p, PresentationLUTShape="INVERSE"),
    "rescale": lambda p: dicom(p, RescaleSlope=2.5, RescaleIntercept=-1024),
    "negative slope": lambda p: dicom(255 - p, RescaleSlope=-1, RescaleIntercept=255),
    "empty tags": lambda p: dicom(
        p, RescaleSlope=None, WindowCenter=None, WindowWidth=None, PixelSpacing=None
    ),
    "several windows": lambda p: dicom(
        p, WindowCenter=[128, 9], WindowWidth=[256, 0], RescaleSlope=[1, 1]
    ),
    "empty table": lambda p: dicom(p, VOILUTSequence=[Dataset()], ModalityLUTSequence=[]),
    "voi table": lambda p: dicom(deep(p), bits=12, VOILUTSequence=table(np.arange(4096) * 16)),
    "short voi table": lambda p: dicom(
        deep(p), bits=12, VOILUTSequence=table(np.arange(256) * 256)
    ),
    "voi table off the pixels": lambda p: dicom(p, VOILUTSequence=table(np.arange(64), first=900)),
    "modality table": lambda p: dicom(255 - p, ModalityLUTSequence=table(np.arange(255, -1, -1))),
    "zero spacing": lambda p: dicom(p, PixelSpacing=[0, 0], ImagerPixelSpacing=[0.2]),
    "malformed spacing": lambda p: raw_tag(p, "PixelSpacing", "0,14\\0,14 "),
    "nan spacing": lambda p: raw_tag(p, "PixelSpacing", "nan\\nan "),
    **{
        f"{syntax.keyword} {kind.__name__}": lambda p, s=syntax, k=kind: dicom(k(p), s, bits=12)
        for syntax in LOSSLESS_SYNTAXES
        for kind in (deep, signed)
    },
}
LOSSY = {
    "jpeg": lambda p: encoded(p, ".jpg"),
    "jpeg exif": lambda p: with_exif(p, 8, "JPEG"),
    "dicom jpeg": lambda p: dicom(p, uid.JPEGBaseline8Bit),
    "dicom jpeg 12": lambda p: dicom(deep(p), uid.JPEGExtended12Bit, bits=12),
    "raw": lambda p: dicom(raw(p), bits=14, PixelIntensityRelationship="LIN", **MONOCHROME1),
    "marker": with_marker,
    "padding": padded,
    "gamma table": lambda p: dicom(p, VOILUTSequence=table(65535 * np.linspace(0, 1, 256) ** 0.8)),
    "PixelSpacing": lambda p: dicom(squeezed(p, down=0.5), PixelSpacing=[0.4, 0.2]),
    "ImagerPixelSpacing": lambda p: dicom(squeezed(p, 0.5), ImagerPixelSpacing=[0.2, 0.4]),
    "PixelAspectRatio": lambda p: dicom(squeezed(p, down=0.75), PixelAspectRatio=[4, 3]),
    "on its side": lambda p: dicom(
        np.rot90(squeezed(p, 0.5)), PatientOrientation=["F", "R"], PixelSpacing=[2, 1]
    ),
}
