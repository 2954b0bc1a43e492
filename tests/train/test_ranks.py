"""Real gloo ranks under torchrun, on loopback."""

import os
import sys

import pytest
import torch
from conftest import run_python
from tiny_runs import state_of, tiny_config, train, train_until_killed

from train.config import PRESETS
from train.extra_films import write_drawn_films
from train.seeded import seeded_checkpoint


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_resume_and_step_as_one_process_with_twice_the_batch(tmp_path, monkeypatch):
    write_drawn_films(tmp_path, "training", range(5))
    write_drawn_films(tmp_path / "blank", "training", range(9, 13))
    seeded_checkpoint(tiny_config("teacher", 12)).save(tmp_path / "teacher.safetensors")
    # Films with no spine give the two ranks different counts to divide their losses by.
    options = [
        *("--data", tmp_path, "--negatives", tmp_path / "blank" / "data" / "training"),
        *("--teacher", tmp_path / "teacher.safetensors", "--epochs", 2),
    ]
    presets = "from train.config import PRESETS as P; P['edge'] = (tiny_config(), P['edge'][1])"
    program = tmp_path / "tiny_train.py"
    program.write_text(
        f"from tiny_runs import main, tiny_config\n{presets}\nraise SystemExit(main())\n"
    )
    monkeypatch.setattr("train.keeper.losses_png", lambda *_: b"")
    monkeypatch.setitem(PRESETS, "edge", (tiny_config(), PRESETS["edge"][1]))
    assert train(*options, "--batch-size", 8, "--out", tmp_path / "one") == 0
    train_until_killed(monkeypatch, *options, "--batch-size", 8, "--out", tmp_path / "two")

    launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")
    more = ("--batch-size", 4, "--no-mixed-precision", "--out", tmp_path / "two")
    paths = os.pathsep.join(sys.path)
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    run = run_python(*launch, "--nproc-per-node", 2, program, *options, *more, env=environment)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Resuming after epoch 1.") == run.stdout.count("epoch 2 (") == 1
    assert "2 processes share each batch of 8." in run.stdout

    (one, header), (two, other_header) = state_of(tmp_path / "one"), state_of(tmp_path / "two")
    losses, other_losses = (h["history"]["log"][1]["loss"] for h in (header, other_header))
    assert losses["distil"] > 0 and other_losses == pytest.approx(losses, rel=1e-4)
    # The optimisers' moments hold the gradients, and the buffers hold batch norm's statistics.
    assert one.keys() == two.keys()
    for name in one:
        tipped_relu = 2e-3 * float(one[name].abs().max())  # rounding can tip one either way
        torch.testing.assert_close(two[name], one[name], rtol=0, atol=tipped_relu + 2e-5, msg=name)
    assert (tmp_path / "two" / "best.safetensors").exists()
