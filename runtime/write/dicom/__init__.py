"""A structured report and a secondary capture in the source's study, and the way back."""

from .capture import secondary_capture
from .corrections import load_report
from .instance import dicom_bytes
from .report import structured_report

__all__ = ["dicom_bytes", "load_report", "secondary_capture", "structured_report"]
