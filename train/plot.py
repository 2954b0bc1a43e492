"""A picture of a run."""

import io
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from train.losses import WEIGHTS
from train.validate import Scores

CURVES = {"mae_deg": "largest angle", "tilt_deg": "a vertebra's tilt"}


def losses_png(log: list[dict[str, Any]], start: Scores | None, best_epoch: int) -> bytes:
    """Each weighted loss term, beside the validation errors. Epoch 0 is a fine-tune's start."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    losses, errors = figure.subplots(1, 2, sharex=True)
    epochs = [entry["epoch"] for entry in log]
    for index, name in enumerate(log[0]["loss"]):
        values = [WEIGHTS[name] * entry["loss"][name] for entry in log]
        losses.plot(epochs, values, ".-" if index < 10 else ".--", markersize=3, label=name)
    losses.set(title="Training losses, weighted", xlabel="epoch")
    losses.set_yscale("symlog", linthresh=0.1)
    losses.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))

    scores = {0: start} if start else {}
    scores |= {entry["epoch"]: entry["validation"] for entry in log if "validation" in entry}
    for name, title in CURVES.items():
        errors.plot(list(scores), [each[name] for each in scores.values()], "o-", label=title)
    errors.axvline(best_epoch, color="grey", linestyle=":", label="best")
    errors.set(title="Mean error on validation", xlabel="epoch", ylabel="degrees", ylim=(0, None))
    errors.legend()
    for axes in (losses, errors):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
