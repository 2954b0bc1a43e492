"""Pack the GPU check into one file, for a Linux machine with Python 3.12, torch and no network."""

import argparse
import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.common import SHIPPED_CHECKPOINT, load_films, write_films
from runtime.commands.tools import run_command
from runtime.errors import InputError
from runtime.files import write_atomically

ROOT = Path(__file__).parents[1]
FOLDERS = ("runtime", "train", "export", "benchmarks")
# The smaller packages that the check imports. `gpu_unpack.TOO_LARGE` lists the others.
WHEELS = ("cuda-bindings>=13,<14", "cuda-pathfinder", "onnxruntime", "safetensors")
MOST_FILMS = 12
MOST_BYTES = 64 << 20


def download_wheels(folder: Path, machine: str) -> list[Path]:
    platforms = [f"--platform=manylinux_2_{minor}_{machine}" for minor in range(17, 35)]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12", *platforms]
    command = [sys.executable, "-m", "pip", "download", "--dest", str(folder), *options, *WHEELS]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise InputError(f"pip cannot download the wheels: {run.stderr.strip().splitlines()[-1]}")
    return sorted(folder.glob("*.whl"))


def pack(out: Path, data: Path | None, wheels: list[Path]) -> None:
    sources = [
        path
        for folder in FOLDERS
        for path in sorted((ROOT / folder).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    ]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(ROOT / "benchmarks" / "gpu_unpack.py", "__main__.py")
        for path in (*sources, SHIPPED_CHECKPOINT):
            archive.write(path, path.relative_to(ROOT))
        for wheel in wheels:
            archive.write(wheel, f"wheels/{wheel.name}")
        if data:
            archive.writestr("films.npz", write_films(load_films(data, MOST_FILMS)[0]))
    size = f"{content.tell() / 2**20:.1f} MiB"
    if content.tell() > MOST_BYTES:
        raise InputError(f"The pack would take {size} of {MOST_BYTES >> 20}; give it fewer films.")
    write_atomically(out, content.getvalue())
    print(f"Wrote {out} ({size}). On the GPU's machine, run `python3 {out.name}`.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help=f"pack {MOST_FILMS} of these films' pixels")
    add("--out", type=Path, default=Path("gpu-check.pyz"), metavar="FILE")
    add("--machine", choices=("x86_64", "aarch64"), default="x86_64", help="the GPU's host")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return run_command(
            lambda: pack(options.out, options.data, download_wheels(Path(folder), options.machine))
        )


if __name__ == "__main__":
    sys.exit(main())
