"""From source pixels to the network's input, on the CPU."""

import cv2
import numpy as np
import pytest

from runtime.backends.preprocess import (
    LIMIT,
    band_rows,
    normalise,
    pixels_read,
    preprocess,
    shrink,
    whole_bands,
)
from runtime.geometry import Box

SIZE = (640, 224)
GREY_LEVEL = 2 * LIMIT / 255


def all_of(pixels):
    return whole_bands(Box(0, 0, pixels.shape[1], pixels.shape[0]), SIZE[0])


def seen(pixels, **options):
    return preprocess(pixels, all_of(pixels), SIZE, **options)


def resized(drawn, height, width):
    return cv2.resize(drawn, (width, height), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    "shape", [(640, 224), (1200, 430), (1900, 700), (2800, 1071), (4200, 1550)]
)
def test_shrinking_is_close_to_an_area_resize(drawn, shape):
    noise = np.random.default_rng(0).normal(0, 3, shape)
    pixels = (resized(drawn, *shape) + noise).astype(np.float32)
    exact = cv2.resize(pixels[: all_of(pixels).height], SIZE[::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(seen(pixels) - normalise(exact)).mean() < GREY_LEVEL


def test_a_small_film_is_enlarged_by_cubic_interpolation(drawn):
    pixels = cv2.resize(drawn, (154, 400), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(
        seen(pixels), normalise(resized(pixels.astype(np.float32), *SIZE)), atol=1e-4
    )


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("shape", [(400, 154), (1400, 540), (3000, 1001)])
def test_depth_offset_polarity_and_layout_change_no_bit(drawn, shape, rough):
    pixels = resized(drawn, *shape)
    deep = pixels.astype(np.uint16) * 256
    twins = [
        deep + 77,
        (deep.astype(np.int32) - 2**15).astype(np.int16),
        deep.astype(">u2"),
        pixels.astype(np.int64) - 300,
        pixels.astype(np.float32) / 256,
        np.frombuffer(b"\0" + deep.tobytes(), np.uint16, offset=1).reshape(shape),
        np.repeat(pixels, 2, axis=1)[:, ::2],
        np.fliplr(np.fliplr(deep).copy()),
        *(np.rot90(np.rot90(deep, -turns).copy(), turns) for turns in (1, 2, 3)),
    ]
    expected = seen(pixels, rough=rough)
    assert [np.array_equal(seen(twin, rough=rough), expected) for twin in twins] == [True] * 11
    np.testing.assert_array_equal(seen(255 - pixels, inverted=True, rough=rough), expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_box_lands_in_its_place(seed):
    """Pixels that hold their own coordinate come out holding each output's centre."""
    rng = np.random.default_rng(seed)
    left, top, width, height = map(int, rng.integers((0, 0, 30, 80), (50, 50, 3000, 7000)))
    box = whole_bands(Box(left, top, width, height), SIZE[0])
    shape = (top + height, left + width)
    for axis, (start, length) in enumerate([(top, box.height), (left, width)]):
        places = np.expand_dims(np.arange(shape[axis], dtype=np.uint16), 1 - axis)
        ramp, pitch = np.broadcast_to(places, shape).copy(), length / SIZE[axis]
        centres = start + (np.arange(SIZE[axis]) + 0.5) * pitch - 0.5
        for rough, reach in ((False, 0.05 * max(pitch, 1)), (True, max(pitch, 0.05))):
            rows, columns = pixels_read(box, SIZE, rough)
            sums = shrink(ramp, box, SIZE, rough=rough).take(0, axis=1 - axis)
            line = sums / band_rows(len(rows), SIZE[0]) + ramp[rows[0], columns[0]]
            assert np.abs(line - centres)[20:-20].max() < reach


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (3000, 1), (700, 20000)])
def test_a_flat_film_of_any_shape_gives_zeros(shape):
    for value in (np.uint8(7), np.float32(0.1)):
        for pixels in (np.full(shape, value), np.broadcast_to(value, shape)):
            assert not seen(pixels).any() and not seen(pixels, rough=True).any()
