"""Raw values, shutters, padding, reduced decoding and turning: the pixels that come out."""

import io
from dataclasses import replace
from types import SimpleNamespace

import cv2
import imagecodecs
import numpy as np
import pytest
from forms import MONOCHROME1, deep, dicom, encoded, raw, signed, squeezed
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from benchmarks.dicom_files import dicom_dataset
from runtime import InputError
from runtime.read import jpeg2000, read_film
from runtime.read.own_output import mark_png


@pytest.fixture(scope="module")
def small(drawn):
    return squeezed(drawn, 0.25, 0.25)


def likeness(film, clean):
    """The correlation with the clean film, once bone is bright."""
    return np.corrcoef(film.pixels.ravel(), clean.ravel())[0, 1] * (-1 if film.inverted else 1)


LIN = {"PixelIntensityRelationship": "LIN", "bits": 14}


@pytest.mark.parametrize(
    ("store", "tags", "stated"),
    [
        (raw, {**LIN, **MONOCHROME1}, True),
        (raw, {**LIN, "PresentationIntentType": "FOR PROCESSING"}, False),
        (raw, {"PresentationIntentType": "FOR PROCESSING", **MONOCHROME1}, True),
        (lambda p: 2**14 - 1 - raw(p), {**LIN, "PixelIntensityRelationshipSign": -1}, True),
    ],
)
def test_raw_detector_values(small, store, tags, stated):
    film = read_film(dicom(store(small), **tags))
    assert likeness(film, small) > 0.9999
    assert (film.linear, film.polarity_stated) == (True, stated)


def test_processed_films_are_left_as_they_are(small):
    for content, keywords in (
        (dicom(deep(small), PresentationIntentType="FOR PRESENTATION", **LIN), {}),
        (dicom(deep(small), PixelIntensityRelationship="LOG"), {}),
        (dicom(deep(small), **LIN), {"linear": False}),
    ):
        np.testing.assert_array_equal(read_film(content, **keywords).pixels, deep(small))


def test_the_linear_keyword(small):
    for source in (raw(small), raw(small) / 2**16, encoded(raw(small), ".png"), dicom(raw(small))):
        film = read_film(source, linear=True)
        assert likeness(read_film(film, linear=True), small) > 0.9999
    for dead in (np.zeros((4, 4), np.uint16), np.full((4, 4), -1.0)):
        assert np.isfinite(read_film(dead, linear=True).pixels).all()


RECTANGLE = {
    "ShutterLeftVerticalEdge": 11,
    "ShutterRightVerticalEdge": 40,
    "ShutterUpperHorizontalEdge": 6,
    "ShutterLowerHorizontalEdge": 70,
}
CIRCLE = {"CenterOfCircularShutter": [40, 30], "RadiusOfCircularShutter": 20}
ROW, COLUMN = np.mgrid[1:81, 1:61]
IN_RECTANGLE = (COLUMN >= 11) & (COLUMN <= 40) & (ROW >= 6) & (ROW <= 70)
IN_CIRCLE = np.hypot(ROW - 40, COLUMN - 30) <= 20.5


@pytest.mark.parametrize(
    ("shape", "tags", "shown", "slack"),
    [
        ("RECTANGULAR", RECTANGLE, IN_RECTANGLE, 0),
        ("CIRCULAR", CIRCLE, IN_CIRCLE, 40),
        (
            "CIRCULAR",
            {**CIRCLE, "PixelSpacing": [0.4, 0.2]},
            np.hypot((ROW - 40) / 10.5, (COLUMN - 30) / 20.5) <= 1,
            40,
        ),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, IN_RECTANGLE & IN_CIRCLE, 40),
        (
            "POLYGONAL",
            {"VerticesOfThePolygonalShutter": [1, 1, 1, 50, 50, 1]},
            ROW + COLUMN < 52,
            0,
        ),
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0), ROW > 0, 0),
        ("CIRCULAR", RECTANGLE, ROW > 0, 0),
    ],
)
def test_shutters_hide_what_lies_outside(shape, tags, shown, slack):
    pixels = np.full((80, 60), 200, np.uint8)
    pixels[35, 14] = 20
    expected = np.where(shown, pixels, 20)
    film = read_film(dicom(pixels, ShutterShape=shape, **tags))
    assert (film.pixels != expected).sum() <= slack
    dark = read_film(dicom(255 - pixels, ShutterShape=shape, **tags, **MONOCHROME1))
    np.testing.assert_array_equal(dark.pixels, 255 - film.pixels)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("padding", [bytes(20), bytes(5000), b"\xff" * 9, b" " * 64])
def test_padded_jpegs(small, options, padding):
    buffer = io.BytesIO()
    Image.fromarray(small).save(buffer, "JPEG", **options)
    clean = buffer.getvalue()
    for at in (clean.index(b"\xff\xc4"), len(clean) - 2, len(clean)):
        padded = read_film(clean[:at] + padding + clean[at:])
        np.testing.assert_array_equal(padded.pixels, read_film(clean).pixels)


@pytest.mark.parametrize(
    "name",
    ["no-delimiter.dcm", "raw-linear.dcm", "scanner.bmp", "short-voi-table.dcm", "padded.jpg"],
)
def test_real_odd_files(films, name):
    clean = read_film(films / "failing" / "clean.png").pixels
    assert likeness(read_film(films / "failing" / name), clean) > 0.999


@pytest.mark.parametrize(
    ("size", "levels"),
    [
        ((6000, 2200), 1),
        ((9200, 3000), 2),
        ((4300, 3000), 1),
        ((2200, 6000), 0),
        ((3700, 1400), 0),
        ((20000, 700), 1),
    ],
)
def test_enough_rows_are_left_for_the_network(size, levels):
    assert jpeg2000.spare_levels(*size) == levels


@pytest.fixture
def small_is_large(monkeypatch):
    """Films of 300 rows are reduced fourfold."""
    monkeypatch.setattr(jpeg2000, "MOST_PIXELS_IN_FULL", 0)
    monkeypatch.setattr(jpeg2000, "FEWEST_ALONG_SPINE", 70)
    monkeypatch.setattr(jpeg2000, "FEWEST_AFTER_TWO_HALVINGS", 70)
    monkeypatch.setattr(jpeg2000, "FEWEST_ACROSS", 10)


def centre_of_mass(film):
    moments = cv2.moments((film.pixels - film.pixels[0, 0]).astype(np.float32))
    return film.to_source(np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5)


@pytest.mark.parametrize(("height", "width"), [(300, 200), (301, 203), (302, 205), (303, 202)])
@pytest.mark.parametrize("orientation", ["LF", "RH"])
def test_reduced_jpeg2000_lies_on_the_source(small_is_large, height, width, orientation):
    y, x = np.mgrid[:height, :width] + 0.5
    blob = (255 * np.exp(-((x - 71.3) ** 2 + (y - 190.8) ** 2) / 300)).astype(np.uint8)
    content = dicom(signed(blob), uid.JPEG2000Lossless, 12, PatientOrientation=list(orientation))
    film, whole = read_film(content), read_film(content, full_size=True)
    assert (film.height, film.source_size) == (-(-height // 4), (height, width))
    np.testing.assert_array_equal(whole.pixels, signed(blob))
    assert centre_of_mass(film.upright()) == pytest.approx((71.3, 190.8), abs=0.2)


def test_jpeg2000_with_few_levels_is_reduced_as_far_as_it_goes(small_is_large):
    pixels = np.zeros((300, 200), np.uint8)
    for resolutions, height in ((1, 300), (2, 150)):
        frame = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", resolutions=resolutions)
        dataset = dicom_dataset(pixels, uid.JPEG2000Lossless, PixelData=encapsulate([bytes(frame)]))
        assert read_film(dataset).height == height


def test_padding_and_shutters_follow_a_reduction(small_is_large):
    pixels = np.full((300, 200), 900, np.int16)
    pixels[100:140], pixels[:, :41] = 500, -32000
    edges = dict(zip(RECTANGLE, (1, 200, 1, 240), strict=True))
    dataset = dicom_dataset(pixels, uid.JPEG2000Lossless, ShutterShape="RECTANGULAR", **edges)
    dataset.add_new("PixelPaddingValue", "SS", -32000)
    film = read_film(dataset)
    assert film.width == 50 and film.pixels.min() > 400 and film.pixels.max() < 1000
    assert film.pixels[58, 30] == 900 and film.pixels[62, 30] < 600


@pytest.mark.parametrize("turns", range(4))
def test_turning_on_the_host_and_on_the_gpu(turns):
    pixels = np.arange(70, dtype=np.uint16).reshape(5, 14)[:, ::2]
    host = replace(read_film(pixels), quarter_turns=turns).upright()
    x, y = host.to_source(np.array([1.5, 2.5]))
    assert pixels[int(y), int(x)] == host.pixels[2, 1] and host.source_size == (5, 7)
    assert host.from_source(np.array([x, y])) == pytest.approx((1.5, 2.5))

    on_gpu = SimpleNamespace(__cuda_array_interface__=pixels.__array_interface__)
    view = replace(read_film(on_gpu), quarter_turns=turns).upright().pixels
    expected = host.pixels.ctypes.data, host.pixels.shape, host.pixels.strides
    assert (view.pointer, view.shape, view.strides) == expected
    with pytest.raises(InputError, match="logarithm"):
        read_film(on_gpu, linear=True)


def test_own_overlays_are_known(measured, drawn):
    assert read_film(measured.overlay_png(drawn)).own_output
    marked = mark_png(encoded(drawn[:50], ".png"))
    assert read_film(marked).own_output
    np.testing.assert_array_equal(Image.open(io.BytesIO(marked)), drawn[:50])


def test_unmarked_overlays_are_known_by_their_panel():
    overlay = np.full((1400, 900, 3), 24, np.uint8)
    assert not read_film(overlay).own_output
    overlay[:80, -420:] = (60, 170, 100)
    assert read_film(encoded(overlay, ".png")).own_output
