"""Show how an ensemble's two kinds of uncertainty follow the amount of data and the label noise.

python benchmarks/uncertainty_parts.py
"""

from dataclasses import replace
from pathlib import Path

import torch

import uqbench

MODEL = {"name": "ensemble", "members": 4, "member": {"name": "small-cnn", "width": 16}}
PARTS = ["total", "aleatoric", "epistemic"]


class Reduced(uqbench.Dataset):
    """The first images of Fashion-MNIST, with a share of the training labels drawn at random."""

    name = "reduced"
    size: int = 1000
    noise: float = 0.0

    def load(self, root: Path) -> uqbench.Data:
        data = uqbench.Registry().create(uqbench.Dataset, "fashion-mnist").load(root)
        train = data.splits["train"].take(torch.arange(self.size))
        generator = torch.Generator().manual_seed(0)
        redrawn = torch.rand(self.size, generator=generator) < self.noise
        labels = torch.randint(10, (self.size,), generator=generator).where(redrawn, train.labels)
        return replace(data, splits={**data.splits, "train": replace(train, labels=labels)})


def main() -> None:
    print("images  label noise  accuracy  " + "  ".join(PARTS))
    for size, noise in ((500, 0), (2000, 0), (8000, 0), (8000, 0.2), (8000, 0.4)):
        result = uqbench.run(
            dataset=Reduced(size=size, noise=noise),
            model=MODEL,
            scorers=PARTS,
            splits={"probe": 0, "calibration": 0},
        )
        means = "  ".join(
            f"{-result.samples[f'score:{part}'].mean():{len(part)}.3f}" for part in PARTS
        )
        print(f"{size:6} {noise:12.0%} {result.leaderboard['accuracy'][0]:9.3f}  {means}")


if __name__ == "__main__":
    main()
