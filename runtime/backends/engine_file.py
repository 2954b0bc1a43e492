"""The engine file: a TensorRT plan behind a header that says where it can run.

Layout: 8 bytes of magic, the SHA-256 of all that follows it, the header's length (uint32, little
endian), the header as JSON, and the plan.
"""

import hashlib
import json
import shlex
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

from ..errors import BackendError
from .model_info import ModelInfo

ENGINE_FORMAT = 1
MAGIC = b"VLDETENG"
BODY_OFFSET = len(MAGIC) + hashlib.sha256().digest_size
RTX_ARCHITECTURES = (75, 80, 86, 89, 120, 121)  # all that TensorRT-RTX runs on
PORTABLE_ARCHITECTURES = RTX_ARCHITECTURES[1:]  # where its engines built with no GPU run


@dataclass(frozen=True)
class Target:
    """What built an engine, or what is about to run it."""

    flavour: str  # "tensorrt" or "tensorrt_rtx"
    version: str
    architecture: int | None  # 87 for sm_87; None for a portable TensorRT-RTX engine
    machine: str  # "x86_64", "aarch64"

    def __str__(self) -> str:
        architectures = (self.architecture,) if self.architecture else PORTABLE_ARCHITECTURES
        gpu = ", ".join(f"sm_{architecture}" for architecture in architectures)
        return f"{self.flavour} {self.version} for {gpu} on {self.machine}"

    def runs_on(self, here: "Target") -> bool:
        portable = self.architecture is None and here.architecture in PORTABLE_ARCHITECTURES
        software = (self.flavour, self.version, self.machine)
        same_software = software == (here.flavour, here.version, here.machine)
        return same_software and (portable or self.architecture == here.architecture)


@dataclass(frozen=True)
class EngineFile:
    info: ModelInfo
    target: Target
    plan: bytes

    def to_bytes(self) -> bytes:
        fields = {
            "format": ENGINE_FORMAT,
            "model": asdict(self.info),
            "target": asdict(self.target),
        }
        header = json.dumps(fields).encode()
        body = struct.pack("<I", len(header)) + header + self.plan
        return MAGIC + hashlib.sha256(body).digest() + body

    @classmethod
    def read(cls, path: Path) -> "EngineFile":
        try:
            content = path.read_bytes()
        except OSError as error:
            raise BackendError(f"The engine {path} cannot be read: {error.strerror}.") from error
        if not content.startswith(MAGIC):
            raise refusal(path, "is not a vldet engine")
        body = content[BODY_OFFSET:]
        if hashlib.sha256(body).digest() != content[len(MAGIC) : BODY_OFFSET]:
            raise refusal(path, "is truncated or damaged")
        plan_offset = 4 + struct.unpack_from("<I", body)[0]
        fields = json.loads(body[4:plan_offset])
        if fields["format"] > ENGINE_FORMAT:
            raise refusal(path, "is from a newer vldet")
        try:
            info = ModelInfo.from_json(json.dumps(fields["model"]))
        except BackendError as error:
            raise refusal(path, "holds a model from another version of vldet") from error
        return cls(info, Target(**fields["target"]), body[plan_offset:])


def refusal(path: Path, fault: str) -> BackendError:
    return BackendError(
        f"{path} {fault}; rebuild it on this device with "
        f"`python -m export.trt --out {shlex.quote(str(path))}`, adding --onnx FILE for a model of "
        "your own."
    )
