"""The items of a structured report's tree (DICOM PS3.3, C.17.3), and their codes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydicom import Dataset

from ...read.own_output import OWN_SCHEME

CONTAINS, MODIFIER, CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str

    @classmethod
    def own(cls, meaning: str, value: str | None = None) -> "Code":
        return cls((value or meaning).lower().replace(" ", "_"), OWN_SCHEME, meaning)

    def sequence(self) -> list[Dataset]:
        keyword = "CodeValue" if len(self.value) <= 16 else "LongCodeValue"
        fields = {"CodingSchemeDesignator": self.scheme, "CodeMeaning": self.meaning}
        return [dataset(**{keyword: self.value}, **fields)]

    def names(self, item: Dataset) -> bool:
        return any(
            (code.get("CodeValue"), code.get("CodingSchemeDesignator")) == self[:2]
            for code in item.get("ConceptNameCodeSequence") or ()
        )


COBB_ANGLE = Code("285285000", "SCT", "Cobb angle")
IMAGING_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")


def assign(target: Dataset, **attributes: Any) -> Dataset:
    for keyword, value in attributes.items():
        setattr(target, keyword, value)
    return target


def dataset(**attributes: Any) -> Dataset:
    return assign(Dataset(), **attributes)


def item(relationship: str, kind: str, name: Code, **attributes: Any) -> Dataset:
    return dataset(
        RelationshipType=relationship,
        ValueType=kind,
        ConceptNameCodeSequence=name.sequence(),
        **attributes,
    )


def container(name: Code, children: Iterable[Dataset], **attributes: Any) -> Dataset:
    attributes.update(ContinuityOfContent="SEPARATE", ContentSequence=list(children))
    return item(CONTAINS, "CONTAINER", name, **attributes)


def coded(name: Code, value: Code, relationship: str = CONTAINS) -> Dataset:
    return item(relationship, "CODE", name, ConceptCodeSequence=value.sequence())


def text(name: Code, value: str, relationship: str = CONTAINS) -> Dataset:
    return item(relationship, "TEXT", name, TextValue=plain(value))


def number(name: Code, value: float, unit: Code, **attributes: Any) -> Dataset:
    measured = dataset(NumericValue=f"{value:.2f}", MeasurementUnitsCodeSequence=unit.sequence())
    return item(CONTAINS, "NUM", name, MeasuredValueSequence=[measured], **attributes)


def template(identifier: str) -> list[Dataset]:
    return [dataset(MappingResource="DCMR", TemplateIdentifier=identifier)]


def plain(words: str) -> str:
    """ASCII, which reads the same under whatever character set the source declares."""
    return "".join(letter if " " <= letter < "~" and letter != "\\" else "?" for letter in words)


def children(parent: Dataset, name: Code | None = None) -> Iterator[Dataset]:
    found = parent.get("ContentSequence") or ()
    return (child for child in found if name is None or name.names(child))
