"""What the races share."""

import time

import torch

import uqbench


def timed(work, repeats=1):
    """Return the least seconds that `work` takes, and its result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def images(count, seed, patterns=0, strength=14):
    """Make 32 px images of ten classes: smooth patterns under noise."""
    shapes = torch.randn(10, 3, 4, 4, generator=torch.Generator().manual_seed(patterns))
    stream = torch.Generator().manual_seed(1000 + seed)
    labels = torch.randint(10, (count,), generator=stream)
    coarse = strength * shapes[labels] + 30 * torch.randn(count, 3, 4, 4, generator=stream)
    fine = torch.nn.functional.interpolate(coarse, 32, mode="bilinear")
    pixels = (128 + fine + 10 * torch.randn(fine.shape, generator=stream)).clamp(0, 255).byte()
    return pixels, labels


class Given(uqbench.Dataset):
    """Splits that are in memory, as (pixels, labels) by role."""

    name = "synthetic"

    def __init__(self, **splits):
        self.splits = splits

    def load(self, root):
        splits = {
            role: uqbench.Split(uqbench.numbered(role, len(y)), y, uqbench.ArrayImages(x))
            for role, (x, y) in self.splits.items()
        }
        return uqbench.Data(splits, classes=list("0123456789"))
