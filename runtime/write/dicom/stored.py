"""Open a structured report, and find in it the result that vldet keeps there."""

import io
import os
from typing import Any

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement

from ...errors import InputError
from ...quiet import quietly

PRIVATE_GROUP, PRIVATE_CREATOR, RESULT_JSON = 0x0099, "vldet", 0x01


def read_report(source: Any) -> Dataset:
    """From a path, a file's bytes or a Dataset."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        if not os.path.isfile(source):
            raise InputError("The report's path is not that of a file.")
    elif not isinstance(source, Dataset):
        raise InputError(
            f"A {type(source).__name__} is no report; pass a path, bytes or a pydicom Dataset."
        )
    with quietly("The report cannot be read as DICOM"):
        report = source if isinstance(source, Dataset) else dcmread(source, stop_before_pixels=True)
        # pydicom reads a tree that is cut short as one with fewer branches.
        tree = report.get_item("ContentSequence")
        if isinstance(tree, RawDataElement) and len(tree.value or b"") < tree.length:
            raise InputError("The report is truncated.")
        if report.get("ValueType") != "CONTAINER":
            raise InputError("This DICOM file is no structured report, or is truncated.")
    return report


def embed_result(report: Dataset, result_json: str) -> None:
    """The report's own tree has no room for the vertebrae, which a correction is applied to."""
    content = result_json.encode("ascii")
    block = report.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True)
    block.add_new(RESULT_JSON, "OB", content + b" " * (len(content) % 2))


def embedded_result(report: Dataset) -> bytes | None:
    with quietly("The report is damaged"):
        try:
            return report.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[RESULT_JSON].value
        except KeyError:
            return None
