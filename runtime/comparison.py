"""Follow-up: whether a patient's curves have changed between two visits."""

import json
from typing import Any

from .measure.change import Changes
from .measure.stored import record
from .result import Result

COMPARISON_FORMAT = 1


class Comparison(Changes):
    """Two visits' curves, each measured between the same end vertebrae."""

    earlier: Result
    later: Result

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": COMPARISON_FORMAT,
            "status": self.status,
            "changed": self.changed,
            "reasons": list(self.reasons),
            "messages": list(self.messages),
            "notes": list(self.notes),
            "curves": [
                {
                    "change": curve.change,
                    "noise": curve.noise,
                    "changed": curve.changed,
                    "reversed": curve.reversed,
                    "earlier": record(curve.earlier),
                    "later": record(curve.later),
                }
                for curve in self.curves
            ],
            "pairs": [list(pair) for pair in self.pairs],
            "mirrored": self.mirrored,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def overlay_png(self, earlier_film: Any, later_film: Any) -> bytes:
        """The two films side by side, with the curves and their changes."""
        from .write.visits import visits_png

        films = self.earlier.same_film(earlier_film), self.later.same_film(later_film)
        return visits_png([self], films)


def compare(earlier: Result, later: Result) -> Comparison:
    """Raises `InputError` for a rejected film, different patients and different postures."""
    return Comparison.between(earlier, later)
