"""How the patient stood to the detector: orientation, view and posture."""

import re

from pydicom import Dataset

from .dicom_tags import description, items, text, values
from .film import Posture, Side, View

# For where the feet lie: the turn that brings the head up, and then the direction of the rows.
UPRIGHT = {(1, "F"): (0, 1), (0, "H"): (1, 1), (1, "H"): (2, -1), (0, "F"): (3, -1)}
# At most one letter for each of the patient's axes, the main one first.
DIRECTION = re.compile(r"(?!.*[LR].*[LR])(?!.*[AP].*[AP])(?!.*[HF].*[HF])[LRAPHF]+")
DIRECTION_WORDS = ("LEFT", "RIGHT", "ANTERIOR", "POSTERIOR", "HEAD", "FOOT", "FEET")

# CID 4010, "DX View": each code in SNOMED CT, and then in the older SNOMED RT. pydicom has the
# table too, but takes longer to load it than we take to measure a film.
FRONTAL_CODES = "399033003 R-10202  399348003 R-10206  272479007 R-40888 R-10214"
LATERAL_CODES = """
    399067008 R-102CD  399173006 R-10236  399198007 R-10232  399260004 R-10224  399352003 R-10228
    30730003 G-A145"""
OBLIQUE_CODES = """
    399182000 R-102C1  399184004 R-10238  399236003 R-10234  399135007 R-10220  399356000 R-40985
    399006002 R-10212  399038007 R-10210  399160007 R-10204  399312000 R-10208  399059000 R-10216
    260427002 R-40783  260426006 R-40782  399099002 R-10230  399368009 R-10226  399004004 R-10246
    399225005 R-10250  399288005 R-10248  399132005 R-10252  399325008 R-10254"""
# Axial, tangential and the views of the skull and the foot. They too meet the spine at a slant.
ANGLED_CODES = """
    399061009 R-10241  399196006 R-10244  399162004 R-10242  399110001 R-102C2  399335002 R-102C4
    399071006 R-102C3  399242004 R-102C6  399272005 R-102C5  399351005 R-102C7  399316002 R-102C8
    399255003 R-10256  399360002 R-10257  260499007 R-40810  119376003 G-8300"""
VIEW_CODES: dict[str, View | None] = {
    **dict.fromkeys(FRONTAL_CODES.split(), None),
    **dict.fromkeys(LATERAL_CODES.split(), "lateral"),
    **dict.fromkeys((OBLIQUE_CODES + ANGLED_CODES).split(), "oblique"),
}
OBLIQUE_WORDS = re.compile(r"\b([LR][LAP]O|MLO|LMO|OBL\w*)\b")
LATERAL_WORDS = re.compile(r"\b([LR]LD?|[LR]?LAT|LATERAL\w?|ML|LM|SAG|SAGITTAL|SWIMMERS?)\b")
FRONTAL_WORDS = re.compile(r"\b(AP|PA|FRONTAL)\b")

# In order of weight: a supine bending film is a bending film. None is for a patient who stands.
POSTURE_WORDS: dict[Posture | None, re.Pattern[str]] = {
    "traction": re.compile(r"\b(TRA[CK]TION|TRACCI[OÓ]N|TRAZIONE)"),
    "bending": re.compile(r"\b((SIDE)?BEND|FULCRUM|(SIDE|LAT\w*) ?FLEX|INCLINA(ISON|CI))"),
    None: re.compile(r"\b(STAND(ING)?|ERECT|UPRIGHT|STEHEN\w*|DEBOUT|BIPEDESTACI[OÓ]N)\b"),
    "supine": re.compile(
        r"\b(SUPIN[EO]|PRONE|RECUMBENT|LYING|D[EÉ]C[UÚ]B\w*|LIEGEN\w*|COUCH[EÉ])\b"
    ),
}
NEGATED = re.compile(r"\b(NO|NON|NOT|WITHOUT|W O|WO|OHNE|SANS|SIN) (SIDE |LAT\w* )?\w+")
# From CID 19 and 20, as the word that stands for them.
POSTURE_CODES = {
    **dict.fromkeys(["C86043", "F-10440", "10904000", "F-10320"], "ERECT"),
    **dict.fromkeys(
        ["102538003", "F-10450", "40199007", "F-10340", "1240000", "F-10310"], "SUPINE"
    ),
}
IMAGE_TEXTS = (
    "ViewPosition",
    "ViewName",
    "SeriesDescription",
    "ImageComments",
    "AcquisitionDeviceProcessingDescription",
)
IMAGE_CODES = ("PatientOrientationCodeSequence", "ViewCodeSequence")
MODIFIERS = ("PatientOrientationModifierCodeSequence", "ViewModifierCodeSequence")
LYING_POSITION = re.compile(r"[HF]F(S|P|D[LR])")  # head or feet first: supine, prone, on a side


def orientation(dataset: Dataset) -> tuple[int, Side | None]:
    """The quarter turns that bring the head up, and then the side of the patient's left.

    The side is None if the header does not fix them.
    """
    main = [direction[:1] for direction in _directions(dataset)]
    if len(main) == 2:
        for (axis, direction), (quarter_turns, sign) in UPRIGHT.items():
            if main[axis] == direction and main[1 - axis] in ("L", "R"):
                rows_run_left = (main[1 - axis] == "L") == (sign > 0)
                return quarter_turns, "right" if rows_run_left else "left"
    return 0, None


def tagged_view(dataset: Dataset) -> View | None:
    """The first tag that says that the view is not frontal."""
    views = [_named_view(text(dataset, "ViewPosition"))]
    for item in items(dataset, "ViewCodeSequence"):
        named = _named_view(description(item, "CodeMeaning"))
        views.append(VIEW_CODES.get(text(item, "CodeValue"), named))
    for direction in _directions(dataset):
        if direction.startswith(("A", "P", "L", "R")) and re.search("[AP]", direction):
            views.append("oblique" if re.search("[LR]", direction) else "lateral")
    return next(filter(None, views), None)


def posture(dataset: Dataset) -> Posture | None:
    """From the most specific part of the header that speaks of it."""
    codes = [item for keyword in IMAGE_CODES for item in items(dataset, keyword)]
    codes += [item for code in codes for keyword in MODIFIERS for item in items(code, keyword)]
    of_image = [*(description(dataset, keyword) for keyword in IMAGE_TEXTS), *map(_meaning, codes)]
    of_series = [
        description(dataset, "ProtocolName"),
        *map(_meaning, items(dataset, "PerformedProtocolCodeSequence")),
    ]
    # A study often holds a standing film and its bending films, under one description.
    is_described = any([description(dataset, "SeriesDescription"), *of_series])
    of_study = [] if is_described else [description(dataset, "StudyDescription")]
    for texts in (of_image, of_series, of_study):
        said = NEGATED.sub("", " , ".join(map(_words, texts)))
        for named, words in POSTURE_WORDS.items():
            if words.search(said):
                return named
    return "supine" if LYING_POSITION.fullmatch(text(dataset, "PatientPosition")) else None


def _directions(dataset: Dataset) -> list[str]:
    """The patient's directions along a row and down a column. A malformed one is empty."""
    stated = [str(value).strip().upper() for value in values(dataset, "PatientOrientation")]
    letters = [value[0] if value in DIRECTION_WORDS else value for value in stated]
    return [value if DIRECTION.fullmatch(value) else "" for value in letters]


def _named_view(name: str) -> View | None:
    words = _words(name)
    if OBLIQUE_WORDS.search(words):
        return "oblique"
    # "Lateral bending" is a frontal view, and "AP/LAT" names the order and not this film.
    is_frontal = FRONTAL_WORDS.search(words) or POSTURE_WORDS["bending"].search(words)
    return "lateral" if LATERAL_WORDS.search(words) and not is_frontal else None


def _meaning(code: Dataset) -> str:
    return POSTURE_CODES.get(text(code, "CodeValue")) or description(code, "CodeMeaning")


def _words(free_text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", free_text.upper()))
