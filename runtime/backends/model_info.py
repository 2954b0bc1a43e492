"""What a model file says about itself."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ..errors import BackendError

MODEL_FORMAT = 2  # each field that format 1 lacks has the default that suits its models
METADATA_KEY = "vldet"


@dataclass(frozen=True)
class ModelInfo:
    """Travels as JSON inside every ONNX model and engine."""

    preset: str
    input_height: int
    input_width: int
    peaks: int
    predicts_levels: bool
    describes_film: bool = False  # the graph's last row holds `candidates.Traits`
    weights_id: str = ""  # the start of the SHA-256 of the checkpoint's tensors
    graph_digest: str = field(default="", compare=False)  # tells a damaged file from a sound one
    precision: str = "fp32"  # fp32, fp16, int8 (for CPUs) or int8-trt
    normalisation: str = "rank-window"
    min_score: float = 0.05  # a lower peak is no candidate
    # From here on, `python -m train.thresholds` fits the numbers to each set of weights.
    weak_score: float = 0.2  # a vertebra below this asks for review
    spine_score: float = 0.3  # a chain whose mean is below this is no spine
    most_angle_error_deg: float = 7.0  # a larger expected error asks for review
    implant_score: float = 0.5
    cut_top_score: float = 0.5
    cut_bottom_score: float = 0.5
    # A curve's 90% interval reaches floor + scale * its expected error to each side.
    interval_floor_deg: float = 7.0
    interval_scale: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)
    format: int = MODEL_FORMAT

    @property
    def input_size(self) -> tuple[int, int]:
        return self.input_height, self.input_width

    @property
    def rows(self) -> int:
        """Of the graph's output."""
        return self.peaks + self.describes_film

    @property
    def identity(self) -> str:
        return f"{self.preset}-{self.weights_id}-{self.precision}"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | None) -> Self:
        if text is None:
            raise BackendError(
                "The model carries no vldet metadata; export it with `python -m export.onnx`."
            )
        try:
            fields = json.loads(text)
            if fields["format"] > MODEL_FORMAT:
                raise BackendError(
                    f"The model has format {fields['format']} and this vldet reads up to "
                    f"{MODEL_FORMAT}; upgrade vldet."
                )
            return cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise BackendError("The model's metadata is damaged; export it again.") from error
