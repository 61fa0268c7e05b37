"""This job shares a stand-in GPU with others of its kind, through files that `nvml.install_shared` reads.

It holds memory there, fails as PyTorch does if that does not fit, and slows once the GPU is full.
"""

import argparse
import os
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--seed")
parser.add_argument("--seconds", type=float, default=1, help="its time alone")
parser.add_argument("--gib", type=float, default=1, help="of the GPU's 16")
parser.add_argument("--capacity", type=float, default=100, help="jobs that the GPU runs at full speed")
parser.add_argument("--device", type=int, default=0)
args = parser.parse_args()

visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
print("sees", ",".join(visible), os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
if args.device >= len(visible):
    sys.exit("RuntimeError: CUDA error: invalid device ordinal")
gpu = Path(os.environ["STAND_IN_GPUS"], visible[args.device])
own = gpu / f"{os.getpid()}-{args.gib}"
own.touch()
try:
    time.sleep(0.3)
    if sum(float(each.name.partition("-")[2]) for each in gpu.iterdir()) > 16:
        sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    for step in range(1, round(args.seconds * 20) + 1):
        time.sleep(0.05 * max(1, len(list(gpu.iterdir())) / args.capacity))
        print(f"step={step}")
finally:
    own.unlink()
