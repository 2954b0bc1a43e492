"""The digest inside an ONNX file. Damaged weights still load and run, and give wrong angles."""

import hashlib
from collections.abc import Buffer
from dataclasses import replace
from typing import Any

from ..errors import BackendError
from .model_info import METADATA_KEY, ModelInfo

# The digest is the SHA-256 of the whole file with zeros in its own place.
_BEFORE_DIGEST = b'"graph_digest": "'
_BLANK = b"0" * 64
# Format 1 had no digest. These are the graphs that it shipped, by their length. The marks tell
# them from other weights, and from the same weights exported by another version of PyTorch.
_SHIPPED_MARKS = (b'"weights_id": "075b874c82ca"', b"pytorch\x1a\x0c2.14.1+cu130")
_SHIPPED_FORMAT_1 = {
    5_659_182: "72024f8cc7940f203a8c53203ba671bc79ccf3f2426163dd4783f759d3b322bd",
    9_559_888: "8c21e561314434270ea99f6f496f720d7c4ae06b043ef60fd39f99ea431b971d",
}


def seal(model: Any, info: ModelInfo) -> bytes:
    """Serialise an `onnx.ModelProto`, with `info` and the digest as its only metadata."""
    del model.metadata_props[:]
    text = replace(info, graph_digest=_BLANK.decode()).to_json()
    model.metadata_props.add(key=METADATA_KEY, value=text)
    content: bytes = model.SerializeToString()
    before, _, after = content.rpartition(_BEFORE_DIGEST + _BLANK)
    return b"".join((before, _BEFORE_DIGEST, hashlib.sha256(content).hexdigest().encode(), after))


def check_seal(content: bytes) -> None:
    """Damage to the digest's own name passes here, and is refused as damaged metadata."""
    place = content.rfind(_BEFORE_DIGEST) + len(_BEFORE_DIGEST)
    if place >= len(_BEFORE_DIGEST) and content[place : place + 1] != b'"':
        expected = content[place : place + len(_BLANK)].decode("latin-1")
        parts: list[Buffer] = [memoryview(content)[:place], _BLANK, content[place + len(_BLANK) :]]
    elif len(content) in _SHIPPED_FORMAT_1 and all(mark in content for mark in _SHIPPED_MARKS):
        expected, parts = _SHIPPED_FORMAT_1[len(content)], [content]
    else:
        return
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    if digest.hexdigest() != expected:
        raise BackendError(
            "The model file is damaged, or was changed after its export; copy it again, reinstall "
            "vldet, or export it with `python -m export.onnx`."
        )
