"""Results as JSON. The files in stored/results-1 were written by vldet 0.1.0, in format 1."""

import copy
import json

import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from spines import TRUE, ends_of, rejected, result_of

from runtime import InputError, Result

SCHEMA = json.loads((ROOT / "runtime" / "result.schema.json").read_text())
FORMAT_1 = ROOT / "tests" / "stored" / "results-1"
EDITED = result_of(weak=(3,), image={"spacing_mm": (0.3, 0.3), "posture": "supine"}).remeasure(
    TRUE[1:], [(3, 10)], top_level="T3"
)


def old(name):
    return json.loads((FORMAT_1 / f"{name}.json").read_text())


@pytest.mark.parametrize("result", [result_of(), rejected(), rejected().remeasure(TRUE), EDITED])
def test_json_follows_the_schema_and_loads_back(result):
    fields = json.loads(result.to_json())
    jsonschema.validate(fields, SCHEMA)
    assert fields == result.to_dict() and set(fields) == set(SCHEMA["$defs"]["result"]["required"])
    assert Result.from_dict({**fields, "source": "film.dcm"}) == result != result_of(TRUE[1:])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_an_editor_saves_it(encoding):
    content = json.dumps(EDITED.to_dict(), indent=2).replace("\n", "\r\n").encode(encoding)
    assert Result.from_json(content) == EDITED == Result.from_json("\ufeff" + EDITED.to_json())


@pytest.mark.parametrize("name", sorted(path.stem for path in FORMAT_1.iterdir()))
def test_a_format_1_result_opens_whole_and_keeps_its_angles(name):
    stored = old(name)
    result = Result.from_dict(stored)
    fields = result.to_dict()
    for key in ("status", "reasons", "levels", "landmarks", "model", "edited"):
        assert fields[key] == stored[key]
    assert stored["image"].items() <= fields["image"].items()
    assert result.cobb_angle == pytest.approx(stored["cobb_angle"], abs=1e-9)
    for curve, was in zip(fields["curves"], stored["curves"], strict=True):
        assert {key: curve[key] for key in was} == pytest.approx(was, abs=1e-9)
        assert curve["interval"][0] < was["angle"] < curve["interval"][1]
    assert Result.from_json(result.to_json()) == result


def test_ends_chosen_in_format_1_survive_the_next_edit():
    result = Result.from_dict(old("chosen-ends"))
    assert ends_of(result.remeasure(result.landmarks + 1)) == [(10, 15)]


def test_a_format_1_result_stored_turned_gets_its_challenge_angles_right():
    stored = old("turned-dicom")
    result = Result.from_dict(stored)
    upright = result_of(result.image.upright(result.landmarks))
    assert result.aasce_angles == upright.aasce_angles != pytest.approx(stored["aasce_angles"])


@pytest.mark.parametrize("stored", [old("ok"), old("chosen-ends"), EDITED.to_dict()])
@pytest.mark.parametrize(
    "change",
    [
        lambda fields: fields.update(cobb_angle=fields["cobb_angle"] + 1),
        lambda fields: fields["curves"][0].update(angle=3.0),
        lambda fields: fields["curves"][0].update(convex_side="patient left"),
        lambda fields: fields.update(landmarks=(np.array(fields["landmarks"]) * (1, 0.8)).tolist()),
        lambda fields: fields["image"].update(pixel_aspect=1.2),
        lambda fields: fields.update(levels=fields["levels"][::-1]),
        lambda fields: fields.update(status="rejected"),
    ],
)
def test_figures_that_contradict_the_landmarks_are_refused(stored, change):
    fields = copy.deepcopy(stored)
    change(fields)
    with pytest.raises(InputError, match="contradict"):
        Result.from_dict(fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="nested"),
        ("[]", "not a vldet result"),
        ('{"format": 2}', "not a vldet result"),
        ('{"format": 3}', "upgrade"),
        ('{"format": 1, "status": "error"}', "could not be read"),
        pytest.param(json.dumps({**old("review"), "reasons": ["new"]}), "'new'", id="reason"),
    ],
)
def test_other_json_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Result.from_json(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stored", [old("review"), old("rejected"), EDITED.to_dict()])
def test_a_damaged_record_is_refused_or_gives_the_same_angle(stored):
    rng = np.random.default_rng(0)
    junk = (None, -1, 0, 99, 1e300, float("nan"), "x", "", [], [[]], [None], {}, True)
    for _ in range(600):
        holder = fields = json.loads(json.dumps(stored))
        while True:
            key = (
                rng.choice(list(holder)) if isinstance(holder, dict) else rng.integers(len(holder))
            )
            if not (isinstance(holder[key], list | dict) and holder[key] and rng.random() < 0.7):
                break
            holder = holder[key]
        holder[key] = junk[rng.integers(len(junk))]
        try:
            result = Result.from_dict(fields)
        except InputError:
            continue
        assert result.cobb_angle == pytest.approx(stored["cobb_angle"], abs=0.06)
        jsonschema.validate(result.to_dict()["image"], SCHEMA["$defs"]["image"])
        json.dumps(result.to_dict(), allow_nan=False)
