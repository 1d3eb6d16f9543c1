"""What each command costs, and the time of training and predicting beside a yardstick. Keep the machine idle meanwhile.

    python benchmarks/speed.py DATA WORK [--parts ...] [--release CHECKOUT] [--nnunet PYTHON] [--models MODELS]

The parts pictures, dicom and ct run commands as whole processes, on a generated input and on one ten times as large.
With CHECKOUT, that copy of the repository runs them too. The parts loop, maps and hearts need DATA. PYTHON is that of
an environment with nnunetv2. MODELS is the WORK of results.py, with its cells, lidc and hearts. Without it they are
trained briefly, and their vaguer maps take longer to score and write. What is generated stays in WORK, and --prepare
only makes it.
"""

import argparse
import copy
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pydicom
import torch
from PIL import Image
from sets import READING, hardware, manifest, part_of, read_rows, table
from torch.optim.optimizer import register_optimizer_step_post_hook

import trustseg
from trustseg.image import ImageRef
from trustseg.io.read import read_image
from trustseg.networks.build import padded_shape
from trustseg.networks.unet import UNet
from trustseg.runtime.device import full_precision, place_images
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.transforms.preprocess import network_input, prepare

COMMANDS = ("check", "train", "calibrate", "evaluate", "predict", "review", "cohort", "fuse", "export")
RATERS = 6
TRAINED_ON = {2: (50, (64, 64), 0.5), 3: (16, (96, 96, 96), 1.5)}  # by axes: the cases, their shape, and the minutes
MOST_CASES = {"train": 60, "val": 20}  # of the real sets, for a brief training
ONE_NETWORK = {"training": {"select": "soft_dice"}}  # with so few cases, a plain training would take folds
IMAGES = 64  # for all maps and scores
TURNS = 4  # of each piece of work and its yardstick. The first only warms them up
STEPS = 10  # of training in a turn

# A process's peak memory starts from its parent's, so a small one stands between this script and a command.
METER = """
import os, subprocess, sys, time
started = time.monotonic()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""
WAYS = {
    "command": "from trustseg.cli import main; main()",
    "python": "import sys, trustseg; getattr(trustseg, sys.argv[1])(*sys.argv[2:-2], out=sys.argv[-1])",
}
# Of these commands only the start is timed: up to the first step, and until the page would open.
STOPS = {
    "train": "import os; from torch.optim.optimizer import register_optimizer_step_post_hook as after_step\n"
    "after_step(lambda *_: os._exit(0))",
    "review": "import os, webbrowser; os.environ['BROWSER'] = 'none'; webbrowser.open = lambda _: os._exit(0)",
}


def ball(rng, shape):
    """A noisy image of a ball, and the distance from its edge, positive inside."""
    centre = rng.uniform(0.3, 0.7, len(shape)) * shape
    squares = (
        np.square(axis - at, dtype=np.float32) for axis, at in zip(np.indices(shape, sparse=True), centre, strict=True)
    )
    inside = rng.uniform(0.08, 0.12) * min(shape) - np.sqrt(sum(squares))
    return np.where(inside > 0, np.uint8(150), np.uint8(50)) + rng.integers(0, 40, shape, np.uint8), inside


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if array.ndim == 2:
        Image.fromarray(array).save(path.with_suffix(".png"))
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path.with_suffix(".nii"))


def write_study(folder, cases, shape, seed):
    """With simulated raters who draw from small to large."""
    rng = np.random.default_rng(seed)
    for case in range(cases):
        image, inside = ball(rng, shape)
        save(folder / "images" / str(case), image)
        for rater in range(RATERS):
            save(folder / "masks" / f"rater-{rater}" / str(case), (inside > 1 - 0.4 * rater).astype(np.uint8))


def write_ct(folder, slices):
    save(folder / "images" / "scan", ball(np.random.default_rng(1), (512, 512, slices))[0])


def write_series(folder, slices):
    (folder / "images").mkdir(parents=True)
    shared = {
        f"{name}UID": pydicom.uid.generate_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")
    }
    shared |= {"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT", "PixelSpacing": [1, 1], "SliceThickness": 1}
    for number, plane in enumerate(ball(np.random.default_rng(1), (slices, 128, 128))[0]):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(plane.astype(np.int16), "MONOCHROME2", 16)
        dataset.update(shared | {"ImagePositionPatient": [0, 0, number], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
        dataset.save_as(folder / "images" / f"{number}.dcm", enforce_file_format=True)


def generated(folder, write):
    """Write a folder, unless an earlier run has finished it."""
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_suffix(".partial"), ignore_errors=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def cost(checkout, program, *words):
    """Run a program on a checkout's trustseg, with an empty cache. Returns its seconds, CPU seconds and peak GB."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "TRUSTSEG_CACHE": cache}
        line = [sys.executable, "-c", METER, sys.executable, "-c", program, *map(str, words)]
        ended = subprocess.run(line, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(f"trustseg {words[0]} failed in {checkout}:\n{ended.stderr}")
    seconds, cpu_seconds, peak = map(float, ended.stdout.split())
    return seconds, cpu_seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def ball_model(work, version, checkout, ndim):
    """Each version trains its own, so that it predicts as it would by default."""
    cases, shape, minutes = TRAINED_ON[ndim]
    folder = work / f"model-{ndim}d-{version}"
    if not (folder / "model.json").exists():
        study = generated(work / f"study-{ndim}d", partial(write_study, cases=cases, shape=shape, seed=0))
        cost(checkout, WAYS["command"], "train", study, "--minutes", minutes, "--out", folder)
    return folder


def command_rows(options, part):
    """Yield a row for each command, version and way, with the costs on the small input and on the large one."""
    write, size, unit = {
        "pictures": (partial(write_study, shape=(64, 64), seed=1), options.cases, "pictures of 64×64"),
        "dicom": (write_series, options.slices, "DICOM slices of 128×128"),
        "ct": (write_ct, options.slices, "slices of 512×512"),
    }[part]
    inputs = [generated(options.work / f"{part}-{n}", lambda folder, n=n: write(folder, n)) for n in (size, 10 * size)]
    versions = {"today": Path(__file__).resolve().parents[1]} | (
        {"release": options.release} if options.release else {}
    )
    commands = COMMANDS if part == "pictures" else ("predict", "review", "cohort")
    for version, checkout in versions.items():
        model = ball_model(options.work, version, checkout, 2 if part == "pictures" else 3)
        for name in () if options.prepare else [name for name in commands if name in options.commands]:
            for way in options.ways:
                lacks_cohort = name == "cohort" and not (checkout / "src/trustseg/workflows/cohort").exists()
                if lacks_cohort or (name, way) == ("review", "python"):
                    continue
                program = f"{STOPS.get(name, '')}\n{WAYS[way]}"
                small, large = (cost(checkout, program, *arguments(name, model, one, version)) for one in inputs)
                cells = [
                    f"{one:.{digits}f} / {ten:.{digits}f}"
                    for one, ten, digits in zip(small, large, (1, 1, 2), strict=True)
                ]
                yield [
                    f"{size:,} / {10 * size:,} {unit}",
                    f"{name}'s start" if name in STOPS else name,
                    version,
                    way,
                    *cells,
                ]


def arguments(name, model, study, version):
    """A command's words, with an empty --out. `review` and `cohort` take the folder that `predict` left."""
    out, predicted = (study.with_name(f"{study.name}-{version}-{each}") for each in (name, "predict"))
    shutil.rmtree(out, ignore_errors=True)
    if name == "review":
        return [name, predicted, "--reviewer", "reviewer"]
    inputs = {
        "calibrate": [model, study],
        "evaluate": [model, study],
        "predict": [model, study / "images"],
        "cohort": [predicted],
        "export": [model],
    }
    return [name, *inputs.get(name, [study]), "--out", out]


def images(data, name, *splits):
    rows = read_rows(manifest(data, name))
    return list(dict.fromkeys(data / name / row["image"] for split in splits for row in rows if row["split"] == split))


def train_briefly(options, name, out, epochs):
    chosen = set()
    for split, most in MOST_CASES.items():
        paths = images(options.data, name, split)
        chosen.update(paths[:: len(paths) // most + 1])
    part = part_of(
        manifest(options.data, name),
        options.work / f"{name}.csv",
        lambda row: row["split"] if options.data / name / row["image"] in chosen else "",
    )
    trustseg.train(part, out, epochs=epochs, config=ONE_NETWORK, device=str(options.device), **READING[name])


def trained_model(options, name):
    if options.models:
        folder = options.models / name / "model"
    elif not ((folder := options.work / f"model-{name}") / "model.json").exists():
        train_briefly(options, name, folder, 10)
    return trustseg.load(folder, device=str(options.device))


def waited(work, device):
    """The seconds of `work`, with what it left the device to do."""
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


class Timed(Exception):
    """Ends a training that has taken enough steps."""


def step_times(options, name):
    """The ms of a step of training, and of the bare network's forward and backward pass on the same batch.

    The two take turns, so that whatever else slows the machine slows both.
    """
    device, threads, encode = options.device, torch.get_num_threads(), UNet.down
    parts, batches, turns, seen = [], [], [], {}

    def noted(network, inputs):
        if network.training and network is not seen.get("bare"):
            parts.append(inputs.detach())
            seen.update(network=network, autocast=torch.is_autocast_enabled(device.type))
            seen.update(dtype=torch.get_autocast_dtype(device.type))
        return encode(network, inputs)

    def bare_passes():
        for batch in batches:
            seen["bare"].zero_grad()
            with torch.autocast(device.type, seen["dtype"], seen["autocast"]):
                output = seen["bare"](batch)[0]
            output.backward(output.detach())

    def after_step(*_):
        if parts:
            batches.append(place_images(torch.cat(parts), device))
            parts.clear()
        if len(batches) < STEPS:
            return
        waited(lambda: None, device)
        stepping = time.perf_counter() - seen.get("since", np.nan)
        seen["bare"], before = seen.get("bare") or copy.deepcopy(seen["network"]), torch.get_num_threads()
        torch.set_num_threads(threads)
        with torch.enable_grad():
            turns.append((stepping, waited(bare_passes, device)))
        torch.set_num_threads(before)
        batches.clear()
        seen["since"] = time.perf_counter()
        if len(turns) == TURNS:
            raise Timed

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(UNet, "down", noted),
        register_optimizer_step_post_hook(after_step),
        suppress(Timed),
    ):
        train_briefly(options, name, out, 1000)
    return 1000 * np.median(turns[1:], 0) / STEPS


@contextmanager
def core_taken():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def loop_rows(options):
    for name in () if options.prepare else ("lidc", "cells"):
        step, bare = step_times(options, name)
        yield f"{name}: a training step / the bare passes, ms", step, bare
        with core_taken():
            yield f"{name}: a training step, with a core taken / idle, ms", step_times(options, name)[0], step


def bare_forward(source, paths):
    """The network alone, on one image after another as it takes them, with batch normalisation folded in."""
    plan, network, windows = source.plan, source.frozen_copy[1], []
    for image in (prepare(read_image(ImageRef((path,))), plan.input) for path in paths):
        window = network_input(image, (0, 0), padded_shape(image.shape[1:], plan), plan.input)
        windows.append(place_images(torch.from_numpy(window)[None], source.device))

    def forward():
        with torch.inference_mode(), full_precision(source.device):
            for window in windows:
                network(window)

    return forward


def all_maps_and_scores(model, paths):
    for one in model.predict_many(paths):
        _ = one.mask, one.probability, one.aleatoric, one.epistemic, one.expected_dice, one.sizes, one.decision


def map_rows(options):
    for name in ("lidc", "cells"):
        model = trained_model(options, name)
        if not options.prepare:
            paths = images(options.data, name, "test", "val", "train")[:IMAGES]
            works = partial(all_maps_and_scores, model, paths), bare_forward(model.source, paths)
            turns = [[1000 * waited(work, options.device) / IMAGES for work in works] for _ in range(TURNS)]
            yield f"{name}: all maps and scores / the bare forward pass, ms", *np.median(turns[1:], 0)


def heart_rows(options):
    model, paths = trained_model(options, "hearts"), images(options.data, "hearts", "test")
    if options.prepare:
        return

    def predicting():
        with tempfile.TemporaryDirectory() as out:
            return waited(lambda: trustseg.predict(model, paths, out), options.device)

    seconds = predicting()
    with core_taken():
        yield f"{len(paths)} hearts, with a core taken / idle, s", predicting(), seconds
    if options.nnunet:
        script, work = Path(__file__).with_name("nnunet_speed.py"), options.work / "nnunet"
        words = [manifest(options.data, "hearts"), work, "--device", str(options.device), "--configurations", "2d"]
        subprocess.run([options.nnunet, script, *words], stdout=subprocess.DEVNULL, check=True)
        yield f"{len(paths)} hearts / nnU-Net 2D, s", seconds, json.loads((work / "seconds.json").read_text())["2d"]


def printed(header, rows):
    """Print a table row by row, so that a run that is cut short leaves its figures."""
    for number, row in enumerate(rows):
        print(table(header, [row]).split("\n", 2 if number else 0)[-1], flush=True)
    print()


def main():
    generated_parts, real_parts = (
        ("pictures", "dicom", "ct"),
        {"loop": loop_rows, "maps": map_rows, "hearts": heart_rows},
    )
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    for name, choices in (("parts", [*generated_parts, *real_parts]), ("commands", COMMANDS), ("ways", list(WAYS))):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--cases", type=int, default=500, help="in the small study of pictures")
    parser.add_argument("--slices", type=int, default=30, help="of the small DICOM series and CT")
    parser.add_argument("--release", type=Path, metavar="CHECKOUT")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--nnunet", type=Path, metavar="PYTHON")
    parser.add_argument("--device", type=torch.device, default="cpu", help="for loop, maps and hearts")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    reuse_freed_memory()  # as a command does
    ratios = (row for part in options.parts if part in real_parts for row in real_parts[part](options))
    where = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else hardware()
    printed([where, "trustseg", "Yardstick", "Ratio"], ([*row, row[1] / row[2]] for row in ratios))
    costs = (row for part in options.parts if part in generated_parts for row in command_rows(options, part))
    printed([hardware(), "Command", "Version", "Through", "Seconds", "CPU seconds", "Peak GB"], costs)


if __name__ == "__main__":
    main()
