"""Copy a film's patient and study, byte for byte.

A PACS matches on these, and many sources declare no character set or the wrong one. So nothing is
converted: an output declares what its source declares, and reads as its source does.
"""

import copy
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, TEXT_VR_DELIMS, PersonName

from .content import dataset

# These must be present, if only empty.
REQUIRED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)
OPTIONAL = (
    "SpecificCharacterSet",
    "StudyInstanceUID",
    "IssuerOfPatientID",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
)


def patient_and_study(header: Dataset) -> Dataset:
    copied = dataset(**dict.fromkeys(REQUIRED))
    encodings = convert_encodings(header.get("SpecificCharacterSet"))
    for keyword in (*REQUIRED, *OPTIONAL):
        if keyword in header:
            copied.add(_copy_element(header, Tag(keyword), encodings))
    if not copied.get("SpecificCharacterSet"):
        copied.pop(Tag("SpecificCharacterSet"), None)
        # A Dataset made in memory has no bytes to keep, and its text may be in any script.
        if header.original_encoding == (None, None) and not _is_ascii(copied):
            copied.SpecificCharacterSet = "ISO_IR 192"
    return copied


def _copy_element(header: Dataset, tag: BaseTag, encodings: list[str]) -> DataElement:
    stored = header.get_item(tag)
    vr = dictionary_VR(tag)
    if not (isinstance(stored, RawDataElement) and stored.value and vr in CUSTOMIZABLE_CHARSET_VR):
        return copy.deepcopy(header[tag])
    content = stored.value.rstrip(b"\0 ")
    value: Any = content
    if vr == "PN":
        value = PersonName(content, encodings, validation_mode=IGNORE)
    else:  # text is handier than bytes, where it loses nothing
        decoded = decode_bytes(content, encodings, TEXT_VR_DELIMS)
        if "\\" not in decoded and encode_string(decoded, encodings) == content:
            value = decoded
    return DataElement(tag, vr, value, already_converted=True, validation_mode=IGNORE)


def _is_ascii(attributes: Dataset) -> bool:
    return all(str(element.value).isascii() for element in attributes.iterall())
