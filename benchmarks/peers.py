"""Race uqbench against its peers: python benchmarks/peers.py [--device cuda] [RACE ...].

Each race checks that the results agree before it reports a time. It needs pytorch-ood and
torch-uncertainty, and no data: the images are synthetic, which does not change the work.
"""

import argparse
import platform

import torch
from races import detectors, ranking, training

RACES = {
    "detectors": detectors.race,
    "metrics": ranking.race,
    "training": training.race,
    "preset": training.whole_preset,
    "help": ranking.start_up,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("races", nargs="*", metavar="RACE", help=", ".join(RACES))
parser.add_argument("--device", type=torch.device, default="cpu")
asked = parser.parse_args()
on_gpu = asked.device.type == "cuda"
name = torch.cuda.get_device_name(asked.device) if on_gpu else platform.machine()
print(f"torch {torch.__version__} on {name}, {torch.get_num_threads()} threads")
for race in asked.races or [race for race in RACES if on_gpu or race != "preset"]:
    RACES[race](asked.device)
