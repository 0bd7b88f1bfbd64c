"""Race the set methods against MAPIE and TorchCP: python benchmarks/sets/speed.py [METHOD ...].

Each calibrates on half of 50,000 x 1,000 probabilities and gives the sets of the other half.
Install the peers with `pip install --no-deps mapie torchcp`.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from prediction_sets import OF_CLASSES, mapie_sets, method, torchcp
from uqbench import Batch, Calibration

ROWS, CLASSES, COVERAGE = 50_000, 1000, 0.9
BATCH = 524  # What a run takes at once.
OPTIONS = {"raps": {"free": 5, "penalty": 0.01}, "saps": {"weight": 0.2}}
THEIRS = {"raps": {"kreg": 5, "penalty": 0.01}, "saps": {"weight": 0.2}}
MAPIE = {"lac": {}, "aps": {"include_last_label": "randomized"}, "raps": {}}

torch.manual_seed(0)
probs = torch.empty(ROWS, CLASSES)
for part in probs.split(BATCH):
    part[:] = (6 * torch.randn_like(part)).softmax(1)
labels = torch.cat([part.multinomial(1)[:, 0] for part in probs.split(BATCH)])
(known, new), (answers, truths) = probs.chunk(2), labels.chunk(2)


def ours(name):
    one = method(name, coverage=COVERAGE, **OPTIONS.get(name.partition("-")[0], {}))
    batches = zip(known.split(BATCH), answers.split(BATCH), strict=True)
    scores = torch.cat([one.nonconformity(Batch.of(probs=p, labels=y)) for p, y in batches])
    one.calibrate(Calibration(scores.double().numpy()[:, None], answers.numpy()))
    return torch.cat([one.predict(Batch.of(probs=part)) for part in new.split(BATCH)])


def by_torchcp(name):
    peer = torchcp(name, COVERAGE, **THEIRS.get(name.partition("-")[0], {}))
    peer.calculate_threshold(known, answers)
    return peer.predict_with_logits(new)


def by_mapie(name):
    return mapie_sets(name, COVERAGE, known.numpy(), answers.numpy(), new.numpy(), **MAPIE[name])


def race(contender, name):
    """Return the least seconds of up to three tries, and the sets' coverage and size in words."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        start = time.perf_counter()
        sets = np.asarray(contender(name))
        times.append(time.perf_counter() - start)
    covered = sets[np.arange(len(sets)), truths].mean()
    return min(times), f"{min(times):.2f} s ({covered:.3f}, {sets.sum(1).mean():.1f})"


names = sys.argv[1:] or OF_CLASSES
own = {name: race(ours, name) for name in names}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{torch.get_num_threads()} threads. Our peak memory, with the data: {peak:.2f} GiB")
print("| Method | uqbench (coverage, size) | TorchCP | MAPIE | Times as fast as the faster |")
print("| --- | --- | --- | --- | --- |")
for name in names:
    peers = race(by_torchcp, name), race(by_mapie, name) if name in MAPIE else (np.inf, "none")
    ratio = min(peers)[0] / own[name][0]
    print(
        f"| `{name}` | {own[name][1]} | {peers[0][1]} | {peers[1][1]} | {ratio:.1f} |", flush=True
    )
