"""The speed of training and predicting, each figure beside its yardstick in one run. Keep the machine idle meanwhile.

    python benchmarks/speed.py [DATA] [--release CHECKOUT] [--nnunet PYTHON] [--device cuda] [--work WORK] [--profile]

DATA holds lidc, cells and hearts; without it, images of their sizes are generated. CHECKOUT is commit 1f10834, and
PYTHON that of an environment with nnunetv2. Without one of them, its rows have no yardstick. Weights play little part
in the time, so the models are trained for under a minute. They are kept as WORK/model-SET, where you may put others.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from pathlib import Path

import numpy as np
import psutil
import speed_data
import torch
import training_speed
from sampler import sampled
from sets import command_of, flags, hardware, manifest, table
from speed_data import OWN, images, inputs
from speed_engines import in_precision

import trustseg
from trustseg.image import ImageRef
from trustseg.io.read import read_image
from trustseg.networks.build import padded_shape
from trustseg.runtime.device import full_precision, place_images
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.transforms.preprocess import network_input, prepare
from trustseg.trust.settings import Request
from trustseg.workflows.predict.run import predict

PARTS = ("loop", "maps", "predict", "start", "hearts")
IMAGES, TURNS = 64, 3  # for all maps and scores


def waited(work, device):
    """The seconds of `work`, with what it left the device to do."""
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def watched(command):
    """A command's seconds, and the peak MiB of all its processes together."""
    started, process, peak = time.perf_counter(), psutil.Popen(**command, stdout=subprocess.DEVNULL), 0
    while True:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        with suppress(psutil.TimeoutExpired):
            if process.wait(0.2):
                raise subprocess.CalledProcessError(process.returncode, command["args"])
            return time.perf_counter() - started, peak / 2**20


def bare_forward(source, paths):
    """The network alone, on one image after another as it takes them, with batch normalisation folded in."""
    plan, network, windows = source.plan, source.faster[1], []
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


def at_most(label, limit, ours, yardstick, unit):
    return _row(label, f"≤ {limit}", ours, yardstick, unit, ours / yardstick, ours / yardstick <= (limit or 0))


def faster(label, times, ours, yardstick, unit="s"):
    return _row(label, f"≥ {times} faster", ours, yardstick, unit, yardstick / ours, yardstick / ours >= (times or 0))


def _row(label, target, ours, yardstick, unit, ratio, met):
    if np.isnan(yardstick):
        return [label, "", f"{ours:.1f} {unit}", "not run", "", ""]
    target, verdict = ("", "") if "None" in target else (target, "met" if met else "**missed**")
    return [label, target, f"{ours:.1f} {unit}", f"{yardstick:.1f} {unit}", f"{ratio:.2f}", verdict]


@dataclass
class Run:
    data: Path
    work: Path
    device: torch.device
    release: Path | None
    nnunet: Path | None
    configurations: list[str]
    slices: int
    minutes: float
    profile: bool

    def model(self, name, source=OWN):
        return speed_data.model(self.work, self.data, name, self.minutes, self.device, source)

    def fresh(self):
        shutil.rmtree(out := self.work / "out", ignore_errors=True)
        return out

    def loop(self):
        for name in ("lidc", "cells"):
            whole, bare, *parts = training_speed.loop_times(self.data, name, self.device, self.minutes * 2 / 3)
            if self.profile:
                print(
                    f"\n{name}, ms of a step:",
                    *(f"{a} {b:.1f};" for a, b in zip(training_speed.PARTS, parts, strict=True)),
                )
            yield at_most(f"{name}: the whole training loop / the bare network's passes", 1.15, whole, bare, "ms")

    def maps(self):
        for name in ("lidc", "cells"):
            model = trustseg.load(self.model(name), device=str(self.device))
            paths = sorted(inputs(self.work, self.data, name, IMAGES).iterdir())
            works = [
                lambda model=model, paths=paths: all_maps_and_scores(model, paths),
                *(bare_forward(source, paths) for source in (in_precision(model.source, False), model.source)),
            ]
            turns = [[1000 * waited(work, self.device) / IMAGES for work in works] for _ in range(1 + TURNS)]
            ours, exact, same = np.median(turns[1:], 0)
            label = f"{name}: reading, all maps and scores / the bare forward pass of single images"
            yield at_most(f"{label}, in float32", 1.0, ours, exact, "ms")
            if model.plan.training.predict_bf16:
                yield at_most(f"{name}: the same / that pass in bf16, as it predicts", None, ours, same, "ms")
            if self.profile:
                with sampled(f"{name}: an image's maps and scores", IMAGES):
                    works[0]()

    def _predict(self, source, model, count):
        given = inputs(self.work, self.data, "lidc", count)
        return watched(command_of(source, "predict", model, given, "--out", self.fresh(), "--device", self.device))

    def predict(self):
        (few, _), (ours, peak) = (self._predict(OWN, self.model("lidc"), n) for n in (self.slices // 10, self.slices))
        label, (then, earlier_peak) = f"`predict` on {self.slices:,} lidc slices", (nan, nan)
        if self.release:
            then, earlier_peak = self._predict(self.release, stored := self.model("lidc", self.release), self.slices)
        yield faster(f"{label} / the release, each with its own model", 3, ours, then)
        yield at_most(f"{label}: the peak memory of all its processes / the release's", 1.0, peak, earlier_peak, "MiB")
        if self.release:
            yield faster(
                f"{label}, both with the release's model", None, self._predict(OWN, stored, self.slices)[0], then
            )
        yield at_most(f"{label} / on a tenth of them", 12, ours, few, "s")
        if self.profile:
            self._profile("lidc", sorted(inputs(self.work, self.data, "lidc", IMAGES).iterdir()))

    def start(self):
        study = [str(manifest(self.data, "lidc")), *flags("lidc"), "--device", str(self.device)]
        shutil.rmtree(os.environ["TRUSTSEG_CACHE"], ignore_errors=True)
        then, _, earlier_peak = training_speed.start_cost(self.release, study) if self.release else [nan] * 3
        for which, times in (("first", 3), ("second", 10)):
            ours, _, peak = training_speed.start_cost(OWN, study)
            label = f"`train` on lidc to its first step, the {which} time"
            yield faster(f"{label} / the release", times, ours, then)
            yield at_most(
                f"{label}: the peak memory of all its processes / the release's", 1.0, peak, earlier_peak, "MiB"
            )

    def hearts(self):
        model, paths = trustseg.load(self.model("hearts"), device=str(self.device)), images(self.data, "hearts", "test")
        out, theirs = self.fresh(), dict.fromkeys(self.configurations, nan)
        ours = waited(lambda: predict(model, paths, out, Request()), self.device)
        if self.nnunet:
            script, work = Path(__file__).with_name("nnunet_speed.py"), self.work / "nnunet"
            words = manifest(self.data, "hearts"), work, "--device", self.device, "--configurations", *theirs
            subprocess.run([self.nnunet, script, *map(str, words)], stdout=subprocess.DEVNULL, check=True)
            theirs = json.loads((work / "seconds.json").read_text())
        for name, seconds in theirs.items():
            yield faster(f"{len(paths)} hearts, all files and the page / nnU-Net {name}, masks only", 5, ours, seconds)
        if self.profile:
            self._profile("hearts", paths[:8])

    def _profile(self, name, paths):
        model, out = trustseg.load(self.model(name), device=str(self.device)), self.fresh()
        with sampled(f"{name}: a case of `predict`", len(paths)):
            predict(model, paths, out, Request())


def compile_imports(work, sources):
    """An installation holds compiled modules. Without them, each command would begin by compiling torch and timm."""
    if sys.dont_write_bytecode:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(work / "bytecode"))
    for source in filter(None, sources):
        program = "import timm, trustseg.cli.commands; from trustseg.workflows import predict, train"
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(source)}, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--release", type=lambda checkout: Path(checkout).resolve() / "src", metavar="CHECKOUT")
    parser.add_argument("--nnunet", type=Path, metavar="PYTHON")
    parser.add_argument("--configurations", nargs="+", default=["2d", "3d_fullres"], help="nnU-Net's.")
    parser.add_argument("--slices", type=int, default=2000)
    parser.add_argument("--minutes", type=float, help="For training each model: 0.6 on a CPU, and else 0.3.")
    parser.add_argument("--profile", action="store_true", help="Also show where the time goes.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = vars(parser.parse_args())
    reuse_freed_memory()  # as a command does
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRUSTSEG_CACHE"] = str(Path(scratch, "cache"))
        (work := (options["work"] or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        data = (options["data"] or speed_data.generate(work / "generated")).resolve()
        minutes = options["minutes"] or (0.6 if options["device"].type == "cpu" else 0.3)
        parts, found, began = options.pop("parts"), {}, time.perf_counter()
        run = Run(**options | {"data": data, "work": work, "minutes": minutes})
        compile_imports(work, (OWN, run.release))
        for part in sorted(parts, key=lambda part: part != "start"):  # which leaves the study in the cache for the rest
            found[part] = list(getattr(run, part)())
            print(*(" | ".join(row) for row in found[part]), sep="\n", file=sys.stderr)
    where = torch.cuda.get_device_name(run.device) if run.device.type == "cuda" else hardware()
    header = [f"{where}, {'real' if options['data'] else 'generated'} data", "Target", "Ours", "Yardstick", "Ratio", ""]
    print(f"\n{table(header, [row for part in parts for row in found[part]])}")
    print(f"\nThe run took {(time.perf_counter() - began) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
