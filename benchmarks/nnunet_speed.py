"""The time that nnU-Net's predictor takes over a study's test volumes, without mirroring. speed.py runs it.

    python benchmarks/nnunet_speed.py hearts/manifest.csv WORK [--device cuda] [--configurations 2d]

Run it with the Python of an environment that holds nnunetv2. The network is the one that nnU-Net plans for the study,
untrained, since weights play no part in its time. It writes masks only, in one process, so that no worker has to start.
The clock starts when the network is built. The seconds go into WORK/seconds.json, by configuration.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
from nnunet import DATASET, command, lay_out


def seconds(work: Path, configuration: str, device: torch.device) -> float:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor  # after its settings
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    raw = work / "raw" / DATASET
    plans = PlansManager(str(work / "preprocessed" / DATASET / "nnUNetPlans.json"))
    chosen, dataset = plans.get_configuration(configuration), json.loads((raw / "dataset.json").read_text())
    network = nnUNetTrainer.build_network_architecture(plans, chosen, 1, len(dataset["labels"]), False)
    network.decoder.seg_layers[-1].bias.data[0] = 100  # a mask of noise would take longer to write than a real one
    predictor = nnUNetPredictor(use_mirroring=False, device=device, allow_tqdm=False)
    predictor.manual_initialization(network, plans, chosen, [network.state_dict()], dataset, "nnUNetTrainer", None)
    (work / configuration).mkdir(exist_ok=True)
    started = time.perf_counter()
    predictor.predict_from_files_sequential(str(raw / "imagesTs"), str(work / configuration))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--configurations", nargs="*", default=["2d", "3d_fullres"])
    options = parser.parse_args()
    work = options.work.resolve()
    os.environ.update({f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_def_n_proc=str(torch.get_num_threads()))
    if not (work / "preprocessed" / DATASET / "nnUNetPlans.json").exists():
        lay_out(options.manifest, work / "raw" / DATASET)
        command("plan_and_preprocess", "-d", 1, "--no_pp", "-npfp", 1)
    found = {name: seconds(work, name, options.device) for name in options.configurations}
    (work / "seconds.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
