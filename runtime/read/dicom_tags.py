"""A header's values as real files hold them: absent, empty, repeated or malformed."""

import math
from typing import Any

from pydicom import Dataset, Sequence
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue


def values(dataset: Dataset, keyword: str) -> list[Any]:
    """A tag's values; none where it is absent, empty or cannot be parsed."""
    try:
        value = dataset.get(keyword)
    except (ValueError, OverflowError):
        return []
    if isinstance(value, MultiValue | Sequence | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def text(dataset: Dataset, keyword: str) -> str:
    return str(next(iter(values(dataset, keyword)), "")).strip().upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Empty unless all are finite numbers."""
    try:
        found = [float(value) for value in values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return found if all(map(math.isfinite, found)) else []


def number(dataset: Dataset, keyword: str, default: float) -> float:
    return next(iter(numbers(dataset, keyword)), default)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in values(dataset, keyword) if isinstance(item, Dataset)]


def description(dataset: Dataset, keyword: str) -> str:
    """Free text. Its element stays unparsed, so that a report can still copy its bytes."""
    element: Any = dataset.get_item(keyword)
    if isinstance(element, RawDataElement):
        element = convert_raw_data_element(element, encoding=dataset.original_character_set)
    return str(element.value or "") if element is not None else ""
