"""The `__main__` of `gpu_pack`'s file. It unpacks the rest and runs `gpu_check`.

It imports only the standard library, installs nothing, and leaves only the report behind.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata, util
from pathlib import Path

# The machine must have these, as they do not fit in the pack.
TOO_LARGE = {"torch": "torch", "numpy": "numpy", "cv2": "opencv-python-headless"}
MINUTES = 9


def main() -> int:
    if missing := [package for module, package in TOO_LARGE.items() if not util.find_spec(module)]:
        print(f"This Python lacks {', '.join(missing)}.", file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with zipfile.ZipFile(Path(__file__).parent) as pack:
            pack.extractall(folder)
        for wheel in folder.glob("wheels/*.whl"):
            # The machine's own copy is the one that suits its torch.
            project = wheel.name.partition("-")[0]
            if not any(any(metadata.distributions(name=n)) for n in (project, f"{project}-gpu")):
                with zipfile.ZipFile(wheel) as package:
                    package.extractall(folder)
        films = ["--data", str(path)] if (path := folder / "films.npz").exists() else []
        command = [sys.executable, "-P", "-m", "benchmarks.gpu_check", f"--minutes={MINUTES}"]
        paths = os.pathsep.join(filter(None, (name, os.environ.get("PYTHONPATH"))))
        environment = {**os.environ, "PYTHONPATH": paths}
        return subprocess.run([*command, *films, *sys.argv[1:]], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
