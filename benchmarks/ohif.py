"""Open vldet's report in real OHIF over Orthanc, drag a line, save, and load the correction back.

Needs Node.js 26 and, on Debian: apt-get install chromium orthanc orthanc-dicomweb
OHIF and Playwright's driver are fetched with npm on the first run.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydicom import Dataset, dcmread

from runtime import Analyzer, InputError, Result
from runtime.write.dicom.lines import report_lines
from runtime.write.dicom.report import ohif_can_draw

from .dicom_files import dicom_bytes
from .hospital import ORTHANC, ROOT, Pacs, example_pixels, frontal_film

VIEWER, DRIVER = "@ohif/app@3.13.2", "playwright-core@1"
AGREEMENT_DEG = 0.5
LEAST_DRAG_DEG = 5.0
MISPLACED_PX = 1.0
# On the leaning film, the nearest ends of these two endplates lie on opposite sides.
LEANING_ENDS = [(2, 7)]


def install(folder: Path) -> None:
    """The viewer's package holds it ready built, so its hundreds of dependencies are left out."""
    npm = ["npm", "--silent"]
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "package" / "dist").is_dir():
        name = subprocess.check_output([*npm, "pack", VIEWER], cwd=folder, text=True).strip()
        with tarfile.open(folder / name) as package:
            package.extractall(folder, filter="data")
        (folder / name).unlink()
    if not (folder / "node_modules").is_dir():
        subprocess.run([*npm, "install", "--no-save", "--prefix", folder, DRIVER], check=True)


def drawn_films() -> dict[str, Dataset]:
    pixels = example_pixels()
    height, width = pixels.shape
    wide = example_pixels(width=width + 400)
    leaning = cv2.warpAffine(
        wide, np.array([[1, -0.3, 0.15 * height], [0, 1, 0]]), wide.shape[::-1]
    )
    return {
        "plain": frontal_film(pixels, PixelSpacing=[0.4, 0.4], PatientOrientation=["L", "F"]),
        "leaning": frontal_film(leaning),
        "oblong": frontal_film(cv2.resize(pixels, None, fx=1, fy=0.8), PixelSpacing=[0.5, 0.4]),
        "rejected": frontal_film(np.tile(np.arange(256, dtype=np.uint8), (512, 1))),
    }


def check(result: Result, report: Dataset, seen: dict[str, Any], pacs: Pacs) -> dict[str, bool]:
    """Each finding about one film, and whether it is as it should be."""
    if "text" in seen:
        facts = [*result.messages, *(f"Cobb angle: {round(c.angle, 2):g}" for c in result.curves)]
        return {f"shown as text: {fact}": fact in seen["text"] for fact in facts}
    opened = [angle["angle"] for angle in seen["opened"]]
    dragged = [angle["angle"] for angle in seen["dragged"]]
    labels = [angle["label"] for angle in seen["opened"]]
    drawn_at = np.array([angle["pixels"] for angle in seen["opened"]]) + 0.5  # from pixel centres
    offset = np.abs(drawn_at - [report_lines(result, c).reshape(4, 2) for c in result.curves]).max()
    findings = {
        f"labels: {labels}": all(labels) and not any(a["locked"] for a in seen["opened"]),
        f"lines are drawn within {offset:.2f} px of their place": offset <= MISPLACED_PX,
        **compare("opened", opened, result),
        "the drag changed an angle": np.abs(np.subtract(dragged, opened)).max() >= LEAST_DRAG_DEG,
    }
    stored = pacs.instances(StudyInstanceUID=report.StudyInstanceUID, Modality="SR")
    (saved,) = [other for other in stored if other.SOPInstanceUID != report.SOPInstanceUID]
    seen["saved"] = saved
    try:
        edited = Result.from_report(saved, original=report)
    except InputError as error:
        return {**findings, f"loading back: {error}": False}
    return {**findings, **compare("loaded back", dragged, edited), "it is edited": edited.edited}


def compare(when: str, shown: list[float], result: Result) -> dict[str, bool]:
    ours = [curve.angle for curve in result.curves]
    agree = len(shown) == len(ours) and np.allclose(shown, ours, rtol=0, atol=AGREEMENT_DEG)
    return {f"{when}: OHIF {np.round(shown, 2)}, vldet {np.round(ours, 2)}": agree}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.ohif", description=__doc__)
    add = parser.add_argument
    add("films", nargs="*", type=Path, help="DICOM films (default: four drawn ones)")
    add("--out", type=Path, default=ROOT / "build" / "ohif", help="for packages and screenshots")
    add("--chromium", default=shutil.which("chromium"))
    add("--plugin", default="/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    options = parser.parse_args(argv)
    if not (ORTHANC and options.chromium and shutil.which("npm") and Path(options.plugin).exists()):
        parser.error("Node.js, Chromium, Orthanc and its DICOMweb plug-in are needed")
    out = options.out.resolve()
    install(out)

    films = {path.stem: dcmread(path) for path in options.films} or drawn_films()
    with Analyzer() as analyzer:
        results = {name: analyzer.analyze(film) for name, film in films.items()}
    if not options.films:
        results["leaning"] = results["leaning"].remeasure(None, LEANING_ENDS, keep_others=False)
    reports = {name: results[name].structured_report(film) for name, film in films.items()}
    passed = True
    with (
        tempfile.TemporaryDirectory() as scratch,
        Pacs(Path(scratch), Plugins=[options.plugin]) as pacs,
    ):
        for dataset in (*films.values(), *reports.values()):
            pacs.request("/instances", dicom_bytes(dataset))
        job = {
            "packages": str(out),
            "viewer": str(out / "package" / "dist"),
            "out": str(out),
            "chromium": options.chromium,
            "pacsPort": pacs.http_port,
            "films": [task(name, results[name], films[name]) for name in films],
        }
        (job_file := Path(scratch) / "job.json").write_text(json.dumps(job))
        script = Path(__file__).with_suffix(".mjs")
        seen = json.loads(subprocess.check_output(["node", script, job_file]))
        for name in films:
            print(name)
            for finding, holds in check(results[name], reports[name], seen[name], pacs).items():
                print(f"  {'pass' if holds else 'FAIL'}  {finding}")
                passed &= bool(holds)
            reports[name].save_as(out / f"{name}-report.dcm")
            if saved := seen[name].get("saved"):
                saved.save_as(out / f"{name}-saved.dcm")
    print(f"Screenshots and reports are in {out}.")
    return int(not passed)


def task(name: str, result: Result, film: Dataset) -> dict[str, Any]:
    """Drag a line of the major curve, or else read the report as text."""
    common = {"name": name, "study": film.StudyInstanceUID}
    if result.major_curve and ohif_can_draw(result, film):
        return {**common, "curve": result.curves.index(result.major_curve)}
    return {**common, "isText": True}


if __name__ == "__main__":
    sys.exit(main())
