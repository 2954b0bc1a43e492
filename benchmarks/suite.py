"""The parity suite: each back end that the machine has, against PyTorch in FP32."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.apart import apart
from benchmarks.parity import analyze_all, result_parity
from benchmarks.variants import COMPARED, REFERENCE, Variant
from export.parity import LIMITS, SPOT_LIMITS, limits_of, peak_parity
from runtime.errors import BackendError
from runtime.read.film import Film
from runtime.result import Result


@dataclass(frozen=True)
class Verdict:
    variant: Variant
    outcome: str  # "pass", "FAIL" or "skipped"
    detail: str
    results: Sequence[Result] = ()


class Suite:
    """Judges back ends on one checkpoint. Their graphs and engines are kept in `folder`."""

    def __init__(self, checkpoint: Path, films: Sequence[Film], folder: Path):
        self._checkpoint, self._films, self._folder = checkpoint, films, folder
        reference = REFERENCE.open(checkpoint)
        is_seeded = "seeded" in reference.info.provenance
        self._expected = None if is_seeded else analyze_all(reference, films)

    def judge(self, variant: Variant, isolate: bool, seconds: float | None = None) -> Verdict:
        try:
            if isolate:
                return apart(self._compare, variant, seconds=seconds)
            return self._compare(variant)
        except BackendError as error:
            return Verdict(variant, "FAIL", str(error))

    def _compare(self, variant: Variant) -> Verdict:
        if reason := variant.why_absent():
            return Verdict(variant, "skipped", reason)
        try:
            model = variant.build(self._checkpoint, self._folder)
        except ModuleNotFoundError as error:
            return Verdict(variant, "skipped", f"Exporting its graph needs {error.name}.")
        limits = limits_of(SPOT_LIMITS if self._expected is None else LIMITS, variant.precision)
        results: list[Result] = []
        with closing(variant.open(model)) as backend:
            if self._expected is None:
                reference = REFERENCE.open(self._checkpoint)
                parity = peak_parity(reference, backend, self._films, limits.at_worst)
                detail = f"seeded weights, raw peaks: {parity}"
            else:
                results = analyze_all(backend, self._films)
                parity = result_parity(self._expected, results)
                detail = str(parity)
        return Verdict(variant, "pass" if parity.within(limits) else "FAIL", detail, results)


def check_parity(
    checkpoint: Path, films: Sequence[Film], folder: Path, variants: Sequence[Variant] = COMPARED
) -> Iterator[Verdict]:
    """Each GPU back end that is present runs in a process of its own."""
    suite = Suite(checkpoint, films, folder)
    for variant in variants:
        yield suite.judge(variant, isolate=variant.device == "cuda" and not variant.why_absent())
