"""The parity suite: each back end that the machine has, against PyTorch in FP32."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from export.parity import (
    LIMITS,
    SPOT_LIMITS,
    analyze_all,
    limits_of,
    peak_parity,
    result_parity,
)
from export.variants import COMPARED, REFERENCE, Variant
from runtime.errors import BackendError
from runtime.read.film import Film
from runtime.result import Result


@dataclass(frozen=True)
class Verdict:
    variant: Variant
    outcome: str  # "pass", "FAIL" or "skipped"
    detail: str
    results: Sequence[Result] = ()


def check_parity(
    checkpoint: Path, films: Sequence[Film], folder: Path, variants: Sequence[Variant] = COMPARED
) -> Iterator[Verdict]:
    reference = REFERENCE.open(checkpoint)
    is_seeded = "seeded" in reference.info.provenance
    expected = [] if is_seeded else analyze_all(reference, films)
    for variant in variants:
        if reason := variant.why_absent():
            yield Verdict(variant, "skipped", reason)
            continue
        limits = limits_of(SPOT_LIMITS if is_seeded else LIMITS, variant.precision)
        results: list[Result] = []
        try:
            with closing(variant.open(variant.build(checkpoint, folder))) as backend:
                if is_seeded:
                    parity = peak_parity(reference, backend, films, limits.at_worst)
                else:
                    results = analyze_all(backend, films)
                    parity = result_parity(expected, results)
        except BackendError as error:
            yield Verdict(variant, "FAIL", str(error))
        else:
            detail = f"seeded weights, raw peaks: {parity}" if is_seeded else str(parity)
            yield Verdict(variant, "pass" if parity.within(limits) else "FAIL", detail, results)
