from dataclasses import replace

import cv2
import numpy as np
import pytest
from forms import dicom, squeezed
from spines import TRUE, observation, rejected, result_of

from runtime import REASONS, InputError, Result, compare
from runtime.measure.status import REJECTIONS
from runtime.read import read_film
from runtime.read.film import Film, Origin, turn_points
from runtime.write.drawing import MAJOR_COLOUR, MINOR_COLOURS, PANEL_WIDTH, STATUS_COLOURS


def decoded(png):
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)


def overlay(result, film):
    return decoded(result.overlay_png(film))


def lines_of(picture, colour):
    """The (x, y) pixels of the two widest marks of a colour on the film, from the top."""
    lit = (picture[:, :-PANEL_WIDTH] == colour).all(axis=2).astype(np.uint8)
    joined = cv2.dilate(lit, np.ones((1, 41)))  # another curve's line may cross
    _, regions, boxes, _ = cv2.connectedComponentsWithStats(joined)
    widest = sorted(1 + np.argsort(boxes[1:, 2])[-2:])
    return [np.nonzero((regions == n) & lit)[::-1] for n in widest]


def angle_between(lines):
    first, second = (np.degrees(np.arctan(np.polyfit(x, y, 1)[0])) for x, y in lines)
    return abs(first - second)


@pytest.mark.parametrize(
    ("across", "down", "turns"), [(1, 1, 0), (1, 0.5, 0), (3, 3, 0), (0.5, 1, 1), (1, 1, 2)]
)
def test_the_lines_meet_at_the_cobb_angle(drawn, across, down, turns):
    pixels = squeezed(drawn, across, down)
    landmarks = turn_points(TRUE * (across, down), *pixels.shape[::-1], -turns)
    source = np.rot90(pixels, -turns)
    film = read_film(source, (1 / down, 1 / across)[:: -1 if turns % 2 else 1])
    result = Result.of(film, observation(landmarks, quarter_turns=turns), "drawn")
    picture = overlay(result, source)
    assert picture.shape[:2] == pytest.approx((1400, 540 + PANEL_WIDTH), abs=2)
    assert angle_between(lines_of(picture, MAJOR_COLOUR)) == pytest.approx(32, abs=0.3)


def test_a_reduced_decode_keeps_source_pixels(drawn):
    film = Film(drawn, origin=Origin.of_reduction((5600, 2160), 4))
    result = Result.of(film, observation(film.to_source(TRUE)), "drawn")
    assert (result.image.width, result.image.height) == (2160, 5600)
    reduced, whole = overlay(result, film), overlay(result_of(), drawn)
    assert (reduced != whole)[:, :-PANEL_WIDTH].mean() < 1e-3


def test_a_film_is_drawn_as_it_was_measured(drawn):
    usual = overlay(result_of(), drawn)[:, :540].astype(int)
    raw = np.exp(10 - drawn / 64).astype(np.float32)
    for source, film, inverted in (
        (255 - drawn, Film(255 - drawn), True),
        (raw, read_film(raw, linear=True), False),
    ):
        result = Result.from_json(Result.of(film, observation(inverted=inverted), "m").to_json())
        assert np.abs(overlay(result, source)[:, :540] - usual).mean() < 1


def test_curves_have_their_own_colours_and_leave_a_shared_vertebra_on_opposite_sides(drawn):
    picture = overlay(result_of(), drawn)
    upper, major, lower = (
        lines_of(picture, colour) for colour in (MINOR_COLOURS[0], MAJOR_COLOUR, MINOR_COLOURS[1])
    )
    assert list(map(angle_between, (upper, lower))) == pytest.approx([17, 25], abs=0.5)
    assert upper[1][0].mean() < TRUE[4, :, 0].mean() - 30 < major[0][0].mean() - 60


def test_the_banner_and_frame_show_the_status_and_none_is_green(drawn):
    for result in (result_of(), result_of(reasons=("noisy",)), rejected()):
        picture, colour = overlay(result, drawn), STATUS_COLOURS[result.status]
        assert tuple(picture[5, -5]) == colour and np.argmax(colour) != 1
        assert (tuple(picture[700, 2]) == colour) == (result.status != "ok")


def test_every_doubt_fits_on_the_panel(drawn):
    codes = tuple(code for code in REASONS if code not in REJECTIONS)
    result = result_of(image={"posture": "supine"}, reasons=codes, inverted=True)
    panel = overlay(result, drawn)[:, -PANEL_WIDTH:]
    plain = overlay(result_of(), drawn)[:, -PANEL_WIDTH:]
    assert (panel[-45:] == plain[-45:]).all() and (panel[80:, -10:] == plain[80:, -10:]).all()
    assert np.abs(panel[80:].astype(int) - MINOR_COLOURS[1]).sum(axis=2).min() < 100


@pytest.mark.parametrize("shape", [(1, 1), (3, 9000), (9000, 3)])
def test_a_film_of_any_shape_is_drawn(shape):
    result = replace(rejected(), image=replace(rejected().image, height=shape[0], width=shape[1]))
    assert len(overlay(result, np.zeros(shape, np.uint8))) == 1400


def test_visits_are_drawn_side_by_side(drawn):
    picture = decoded(compare(result_of(), result_of()).overlay_png(drawn, drawn))
    assert picture.shape[1] == 2 * 540 + PANEL_WIDTH
    np.testing.assert_array_equal(picture[60:, :540], picture[60:, 540:1080])


def test_outputs_refuse_another_film(drawn):
    result = Result.of(read_film(dicom(drawn)), observation(), "drawn")
    for other in (drawn[1:], dicom(drawn)):  # the second is another instance of the same pixels
        with pytest.raises(InputError, match="not the film"):
            result.overlay_png(other)
