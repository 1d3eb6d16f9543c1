"""A real nnU-Net, trained for some minutes, whose output folders trustseg is then given as they are.

    python benchmarks/nnunet.py hippocampus/manifest.csv WORK --configuration 2d --minutes 5

Run it with the Python of an environment that holds nnunetv2. The manifest lists NIfTI volumes with one mask each, in
the columns case, split, image and mask. Planning, the trainer, prediction and scoring are nnU-Net's own. Only the batch
is smaller than planned, and the learning rate falls by the clock in place of 1,000 epochs.

It writes WORK/predicted/val, WORK/predicted/test, and nnU-Net's scores of the latter in WORK/summary.json.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import torch

DATASET = "Dataset001_Study"
BATCH = {"3d_fullres": 2, "2d": 12}
FOLDERS = {"train": "Tr", "val": "Val", "test": "Ts"}


def command(name: str, *arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name(f"nnUNetv2_{name}"), *map(str, arguments)], check=True)


def lay_out(manifest: Path, raw: Path) -> None:
    """Copy the study into nnU-Net's raw layout. nnU-Net plans and trains on the train split alone."""
    with manifest.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        for column, folder, ending in (("image", "images", "_0000.nii.gz"), ("mask", "labels", ".nii.gz")):
            target = raw / f"{folder}{FOLDERS[row['split']]}" / f"{row['case']}{ending}"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(manifest.parent / row[column], target)
    masks = list((raw / "labelsTr").iterdir())
    highest = max(int(np.asarray(nibabel.load(mask).dataobj).max()) for mask in masks)
    dataset = {
        "channel_names": {"0": "intensity"},
        "labels": {"background": 0} | {f"class {value}": value for value in range(1, highest + 1)},
        "numTraining": len(masks),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(dataset))


def train(preprocessed: Path, configuration: str, minutes: float, batch: int) -> None:
    os.environ.update(nnUNet_n_proc_DA="0")  # augment in this process; planning would refuse a 0
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer  # after its settings

    plans, dataset = (json.loads((preprocessed / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    plans["configurations"][configuration]["batch_size"] = batch
    torch.manual_seed(0)
    trainer = nnUNetTrainer(plans | {"continue_training": False}, configuration, "all", dataset, torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    steps, start, used = 0, time.monotonic(), time.process_time()
    while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
        trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * (1 - progress) ** 0.9
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    print(f"Trained for {steps} steps, in {time.process_time() - used:.0f} seconds of processor time.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--configuration", choices=("3d_fullres", "2d"), default="3d_fullres")
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    work, configuration, threads = options.work.resolve(), options.configuration, options.threads
    os.environ.update({f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_n_proc_DA=str(threads), nnUNet_def_n_proc=str(threads), OMP_NUM_THREADS=str(threads))
    torch.set_num_threads(threads)

    raw, predicted = work / "raw" / DATASET, work / "predicted"
    lay_out(options.manifest, raw)
    command("plan_and_preprocess", "-d", 1, "-c", configuration, "-np", threads, "-npfp", threads)
    train(work / "preprocessed" / DATASET, configuration, options.minutes, options.batch or BATCH[configuration])
    model = "-d", 1, "-c", configuration, "-f", "all"
    how = "--save_probabilities", "--disable_tta", "--disable_progress_bar", "-device", "cpu", "-npp", 0, "-nps", 0
    for split in ("val", "test"):
        (predicted / split).mkdir(parents=True, exist_ok=True)
        command("predict", "-i", raw / f"images{FOLDERS[split]}", "-o", predicted / split, *model, *how)
    test = predicted / "test"
    described = "-djfile", test / "dataset.json", "-pfile", test / "plans.json"
    command("evaluate_folder", raw / "labelsTs", test, *described, "-o", work / "summary.json", "-np", threads)


if __name__ == "__main__":
    main()
