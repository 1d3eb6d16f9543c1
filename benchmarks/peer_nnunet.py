"""nnU-Net v2 in 2D: its own plan, augmentation, loss and mirrored prediction. peers.py runs it.

Only the batch is smaller than planned, and the learning rate falls by the clock in place of 1,000 epochs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from peer import ARRAYS, BATCH, FOLDER, WEIGHTS, like_ours, predict_splits, run, train_for_the_time
from PIL import Image

NAME = "Dataset001_Peer"
RAW, PREPROCESSED = FOLDER / "raw" / NAME, FOLDER / "preprocessed" / NAME
os.environ |= {f"nnUNet_{part}": str(FOLDER / part) for part in ("raw", "preprocessed", "results")}


def prepare():
    names = {}
    for part in ("imagesTr", "labelsTr"):
        (RAW / part).mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        images, masks = ARRAYS[f"{split}_images"], ARRAYS[f"{split}_majority"]
        names[split] = [f"{split}{number}" for number in range(len(images))]
        for name, image, mask in zip(names[split], images, masks, strict=True):
            Image.fromarray(mask).save(RAW / "labelsTr" / f"{name}.png")
            for channel, plane in enumerate(image):
                Image.fromarray(plane).save(RAW / "imagesTr" / f"{name}_{channel:04}.png")
    dataset = {
        "channel_names": {str(channel): "intensity" for channel in range(images.shape[1])},
        "labels": {"background": 0, "structure": 1},
        "numTraining": sum(map(len, names.values())),
        "file_ending": ".png",
    }
    (RAW / "dataset.json").write_text(json.dumps(dataset))
    planner = Path(sys.executable).with_name("nnUNetv2_plan_and_preprocess")
    subprocess.run([planner, "-d", "1", "-c", "2d", "-np", "1", "-npfp", "1"], check=True)
    (PREPROCESSED / "splits_final.json").write_text(json.dumps([names]))


def build():
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer  # after its settings

    plans, dataset = (json.loads((PREPROCESSED / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    plans["configurations"]["2d"]["batch_size"] = BATCH
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "2d", 0, dataset, torch.device("cpu"))
    trainer.initialize()
    like_ours(trainer.network)
    return trainer


def train():
    torch.manual_seed(0)
    trainer = build()
    trainer.on_train_start()
    trainer.network.train()

    def step(progress):
        trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * (1 - progress) ** 0.9
        trainer.train_step(next(trainer.dataloader_train))

    train_for_the_time(trainer.network, step)


def predict():
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    trainer, weights = build(), torch.load(WEIGHTS)
    trainer.set_deep_supervision_enabled(False)
    trainer.network.load_state_dict(weights)
    model = nnUNetPredictor(device=torch.device("cpu"), perform_everything_on_device=False, allow_tqdm=False)
    managers = trainer.plans_manager, trainer.configuration_manager
    model.manual_initialization(trainer.network, *managers, [weights], trainer.dataset_json, "nnUNetTrainer", (0, 1))

    def foreground_of(image):
        return model.predict_single_npy_array(image[:, None], {"spacing": (999, 1, 1)}, None, None, True)[1][1, 0]

    predict_splits(foreground_of)


if __name__ == "__main__":
    run(prepare, train, predict)
