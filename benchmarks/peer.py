"""What the peers' scripts share. They run in the peers' environment, where there is no trustseg."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch

STEP, ARRAYS, FOLDER = sys.argv[1], np.load(sys.argv[2]), Path(sys.argv[3]).resolve()
SECONDS, BATCH = 60 * float(sys.argv[4]), int(sys.argv[5])
WEIGHTS = FOLDER / "weights.pt"


def like_ours(network):
    """trustseg's advantages on a CPU that any network can have: channels last, bf16, and reuse of freed memory."""
    if sys.platform == "linux":
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        for trim_or_map_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_map_threshold, 2**30)
    forward, fast = network.to(memory_format=torch.channels_last).forward, torch.cpu._is_avx512_bf16_supported()

    def run(images):
        with torch.autocast("cpu", torch.bfloat16, enabled=fast):
            output = forward(images.contiguous(memory_format=torch.channels_last))
        return (
            output.float().contiguous() if torch.is_tensor(output) else [part.float().contiguous() for part in output]
        )

    network.forward = run
    return network


def train_for_the_time(network, step):
    """`step` takes the share of the time that has passed."""
    started, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - started) / SECONDS) < 1:
        step(progress)
        steps += 1
    torch.save(network.state_dict(), WEIGHTS)
    (FOLDER / "trained.json").write_text(json.dumps({"steps": steps}))


def predict_splits(foreground_of):
    for split in ("val", "test"):
        maps = [foreground_of(image.astype(np.float32)) for image in ARRAYS[f"{split}_images"]]
        np.save(FOLDER / f"{split}.npy", np.float32(maps))


def run(prepare, train, predict):
    {"prepare": prepare, "train": train, "predict": predict}[STEP]()
    (FOLDER / "prepared").touch()
