"""What a result remembers of its film, so that it can be measured again without it."""

import hashlib
from dataclasses import dataclass

from ..geometry import Array
from ..read.film import Film, Posture, Side, turn_points
from .observation import Observation

# Each digest is so short that a great many patients share it: enough to tell two patients apart,
# and too little to recover an identifier by trying them all. Name: (its tags, hexadecimal digits).
PATIENT_DIGESTS = {
    "id": (("PatientID",), 4),
    "issuer": (("IssuerOfPatientID",), 2),
    "birth": (("PatientID", "PatientBirthDate"), 2),
}
DIGESTS_WITHOUT_ID = {"name": (("PatientName",), 3)}


@dataclass(frozen=True)
class ImageFrame:
    width: int  # of the source, as are the landmarks
    height: int
    pixel_aspect: float = 1.0  # a pixel's height over its width
    quarter_turns: int = 0  # anticlockwise, to bring the head to the top, whoever found them
    patient_left: Side | None = None  # the side of the upright image that it is on
    inverted: bool = False  # bone is dark, whoever found that
    instance_digest: str | None = None
    spacing_mm: tuple[float, float] | None = None  # between rows, between columns
    linear: bool = False  # the logarithm of the source's values was measured
    posture: Posture | None = None  # where the header says that the patient was not standing
    patient_digests: tuple[str, ...] = ()  # such as "id:3fa1"

    @classmethod
    def of(cls, film: Film, observed: Observation) -> "ImageFrame":
        height, width = film.source_size
        return cls(
            width,
            height,
            film.pixel_aspect,
            (film.quarter_turns + observed.quarter_turns) % 4,
            # A film that lay another way up than was said may as well lie face down.
            None if observed.quarter_turns else film.patient_left,
            film.inverted != observed.inverted,
            film.instance_digest,
            film.spacing_mm,
            film.linear,
            film.posture,
            _patient_digests(film),
        )

    @property
    def upright_height(self) -> int:
        return self.width if self.quarter_turns % 2 else self.height

    @property
    def unit_mm(self) -> float | None:
        """The unit of `physical`, which is a source pixel's width."""
        return self.spacing_mm[1] if self.spacing_mm else None

    def upright(self, points: Array) -> Array:
        """Source pixels to those of the film with its head at the top."""
        return turn_points(points, self.width, self.height, self.quarter_turns)

    def physical(self, points: Array) -> Array:
        """Source pixels to upright coordinates whose unit is the same on both axes."""
        if self.pixel_aspect != 1:
            points = points * (1, self.pixel_aspect)
        return turn_points(points, self.width, self.height * self.pixel_aspect, self.quarter_turns)

    def shows_same_patient(self, other: "ImageFrame") -> bool | None:
        """None where the headers do not say."""
        mine = dict(digest.split(":") for digest in self.patient_digests)
        theirs = dict(digest.split(":") for digest in other.patient_digests)
        shared = mine.keys() & theirs.keys()
        return all(mine[kind] == theirs[kind] for kind in shared) if shared else None


def header_text(film: Film, keyword: str) -> str:
    """An element's ASCII, which reads the same before and after pydicom has decoded it.

    Decoding it here could fail, or lose bytes that a report is to copy.
    """
    element = film.header.get_item(keyword) if film.header is not None else None
    value = getattr(element, "value", None) or b""
    text = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return text.decode("ascii", "ignore").strip(" \0^").upper()


def _patient_digests(film: Film) -> tuple[str, ...]:
    if film.header is None:
        return ()
    digests = []
    kinds = PATIENT_DIGESTS if header_text(film, "PatientID") else DIGESTS_WITHOUT_ID
    for kind, (keywords, digits) in kinds.items():
        if all(values := [header_text(film, keyword) for keyword in keywords]):
            digest = hashlib.sha256("\\".join(values).encode()).hexdigest()
            digests.append(f"{kind}:{digest[:digits]}")
    return tuple(digests)
