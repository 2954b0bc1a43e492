import os
import struct
import sys
import warnings
import zlib
from ast import literal_eval
from pathlib import Path

import forms
import numpy as np
import pydicom
import pytest
from conftest import ROOT, run_python
from forms import deep, dicom, encoded
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from benchmarks.dicom_files import dicom_bytes, dicom_dataset
from runtime import InputError
from runtime.read import read_film


def half(content):
    return content[: len(content) // 2]


def half_a_frame(pixels, syntax, ending=b""):
    """A well-formed DICOM file whose compressed frame is cut."""
    dataset = dicom_dataset(pixels, syntax, bits=8 if pixels.itemsize == 1 else 12)
    dataset.PixelData = encapsulate([half(next(generate_frames(dataset.PixelData))) + ending])
    return dicom_bytes(dataset)


def without_pixels(pixels):
    dataset = dicom_dataset(pixels)
    del dataset.PixelData
    return dicom_bytes(dataset)


def huge_png(pixels):
    content = encoded(pixels, ".png")
    chunk = b"IHDR" + struct.pack(">II", 15000, 15000) + content[24:29]
    return content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]


def huge_jpeg(pixels):
    content = encoded(pixels, ".jpg")
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", 15000, 15000) + content[at + 4 :]


CASES = {
    "empty": (lambda p: b"", "empty"),
    "text": (lambda p: b"hello", "not a DICOM, PNG, JPEG, TIFF or BMP"),
    "half a jpeg": (lambda p: half(encoded(p, ".jpg")), "truncated"),
    "half a jpeg, closed": (lambda p: half(encoded(p, ".jpg")) + b"\xff\xd9", "truncated"),
    "half a jpeg, then zeros": (
        lambda p: half(encoded(p, ".jpg")) + bytes(p.size) + b"\xff\xd9",
        "truncated",
    ),
    "half a bmp": (lambda p: half(encoded(p, ".bmp")), "truncated"),
    "half a png": (lambda p: half(encoded(p, ".png")), "truncated"),
    "half a tiff": (lambda p: half(forms.tiff(p)), "truncated"),
    "half a dicom": (lambda p: half(dicom(p)), "truncated"),
    "half a compressed dicom": (lambda p: half(dicom(p, uid.JPEGLSLossless)), "truncated"),
    "half a baseline frame": (lambda p: half_a_frame(p, uid.JPEGBaseline8Bit), "truncated"),
    **{
        f"half a frame of {syntax.keyword} {ending}": (
            lambda p, s=syntax, e=ending: half_a_frame(deep(p), s, e),
            "truncated",
        )
        for syntax in (*forms.LOSSLESS_SYNTAXES[2:], uid.JPEGExtended12Bit)
        for ending in (b"", b"\xff\xd9")
    },
    "no pixels": (without_pixels, "no pixel data"),
    "frames": (lambda p: dicom(np.vstack([p, p]), Rows=len(p), NumberOfFrames=2), "2 frames"),
    "wrong width": (lambda p: dicom(p, Columns=p.shape[1] - 10), "size"),
    "pages": (lambda p: forms.tiff(np.stack([p, p])), "2 frames"),
    "volume": (lambda p: np.stack([p] * 5), "volume"),
    "row": (lambda p: p[0], "shape"),
    "no rows": (lambda p: p[:0], "empty"),
    "nan": (lambda p: np.where(p == p[700, 3], np.nan, p), "NaN"),
    "infinity": (lambda p: np.where(p == p[700, 3], -np.inf, p), "infinite"),
    "complex": (lambda p: p.astype(complex), "complex"),
    "none": (lambda p: None, "NoneType"),
    "missing": (lambda p: "no such film.png", "No such file"),
    "folder": (lambda p: ROOT, "folder"),
    "huge array": (lambda p: np.broadcast_to(np.uint8(0), (15000, 15000)), "200 megapixels"),
    "huge png": (huge_png, "200 megapixels"),
    "huge jpeg": (huge_jpeg, "200 megapixels"),
    "huge dicom": (lambda p: dicom(p, Rows=15000, Columns=15000), "200 megapixels"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named_and_nothing_is_printed(analyzer, drawn, capfd, case):
    make, cause = CASES[case]
    source = make(drawn)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(InputError, match=cause):
        analyzer.analyze(source)
    assert (caught, *capfd.readouterr()) == ([], "", "")


@pytest.mark.parametrize(
    "keywords",
    [
        *({"pixel_spacing": bad} for bad in (0, (1, 0), (-1, -1), (np.nan, 1), (1, 2, 3), "wide")),
        {"patient_left": "L"},
        {"inverted": "no"},
        {"linear": "yes"},
    ],
)
def test_bad_keywords_are_refused(drawn, keywords):
    with pytest.raises(InputError, match="expected"):
        read_film(drawn, **keywords)


def test_a_pipe_is_refused_not_waited_for(analyzer, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        analyzer.analyze(tmp_path / "pipe")


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (3, 3), (700, 2)])
def test_slivers_are_rejected(analyzer, shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert analyzer.analyze(pixels).status == "rejected"


def test_pydicoms_own_files_give_a_result_or_input_error(analyzer):
    paths = [p for p in (Path(pydicom.__file__).parent / "data").rglob("*") if p.is_file()]
    decoded = set()
    for path in paths:
        try:
            film = read_film(path)
            assert film.height < 400 or analyzer.analyze(film).status != "ok"
            decoded.add(path.name)
        except InputError:
            pass
    kinds = ("", "_implicit", "_bigendian", "_RLE", "_jp2klossless", "_jpeg_ls_lossless")
    assert {f"MR_small{kind}.dcm" for kind in kinds} | {"JPGExtended.dcm"} <= decoded


def test_mutated_files_give_a_result_or_input_error():
    run = run_python("tests/mutate.py", 200)
    assert (run.returncode, run.stderr) == (0, "")
    assert min(literal_eval(run.stdout).values()) > 20


OUT_OF_MEMORY = """
import resource, sys
from runtime.read import read_film
read_film(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**23, resource.RLIM_INFINITY))
for path in sys.argv[2:]:
    try:
        read_film(path, full_size=True)
    except Exception as error:
        print(isinstance(error, MemoryError))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_running_out_of_memory_is_not_damage(tmp_path):
    large = np.zeros((6000, 6000), np.uint8)
    syntaxes = (uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.JPEGBaseline8Bit)
    files = [dicom(large[:64, :64], syntaxes[0]), encoded(large, ".jpg")]
    files += [dicom(large, syntax) for syntax in syntaxes]
    paths = [tmp_path / str(index) for index in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    assert run_python("-c", OUT_OF_MEMORY, *paths).stdout.split() == ["True"] * 4
