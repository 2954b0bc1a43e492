"""Damage valid files at random, under caps on time and memory: python tests/mutate.py COUNT"""

import faulthandler
import resource
import sys
from collections import Counter

import forms
import numpy as np

from runtime import Analyzer, InputError
from train.synthetic import example_film

SECONDS_A_FILE = 30
MEMORY = 6 << 30


def mutated(content, rng):
    damaged = np.frombuffer(content, np.uint8).copy()
    # Most structure is in the header.
    reach = min(len(damaged), 900) if rng.random() < 0.7 else len(damaged)
    at, kind = rng.integers(reach), rng.integers(5)
    if kind == 0:
        return damaged[:at].tobytes()
    if kind == 1:
        return np.delete(damaged, slice(at, at + rng.integers(1, 40))).tobytes()
    if kind == 2:
        damaged[at : at + rng.choice([1, 2, 4])] = rng.choice([0, 0x7F, 0xFF])
    else:
        places = rng.integers(reach, size=rng.integers(1, 6))
        damaged[places] = rng.integers(256, size=len(places))
    return damaged.tobytes()


def main(count):
    pixels = forms.squeezed(example_film()[0], 0.25, 0.25)
    sources = [form(pixels) for form in {**forms.LOSSLESS, **forms.LOSSY}.values()]
    files = [source for source in sources if isinstance(source, bytes)]
    outcomes = Counter()
    with Analyzer(threads=1) as analyzer:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        for seed in range(count):
            faulthandler.dump_traceback_later(SECONDS_A_FILE, exit=True)
            try:
                content = mutated(files[seed % len(files)], np.random.default_rng(seed))
                result = analyzer.analyze(content)
                assert "NaN" not in result.to_json(), seed
                outcomes["result"] += 1
            except InputError:
                outcomes["InputError"] += 1
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    print(dict(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
