"""Trust is fitted to any source of maps: this one is a blur, with no network and no torch."""

import json
import subprocess
import sys
from pathlib import Path

from studies import read_rows

PROGRAM = """
import sys, time
from pathlib import Path
import numpy as np
from scipy import ndimage, special
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.inference.model import Model
from trustseg.inference.source import Source
from trustseg.runtime.clock import Clock
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import image_summary
from trustseg.trust.settings import PredictOptions, TrustSettings
from trustseg.workflows.evaluate.run import evaluate
from trustseg.workflows.predict.run import predict

data, out = map(Path, sys.argv[1:])
study = inspect(data, DataOptions()).study

class Blur(Source):
    structures = study.structures

    def maps(self, images):
        for image in images:
            inside = special.expit((ndimage.gaussian_filter(image.array[0].astype(float), 1) - 85) / 5)  # too generous
            maps = Maps.of(image.geometry, np.stack([1 - inside, inside]))
            yield CaseMaps({"ball": maps}, [image_summary(image.array)])

trust, _ = AssessorFitter(study, assign_roles(study), Clock(time.monotonic())).fit(Blur(), TrustSettings())
model, request = Model(Blur(), trust), PredictOptions(min_dice=0.6, max_poor=0.1)
evaluate(model, data, {}, out / "evaluation", request)
np.save(out / "noise.npy", np.random.default_rng(0).integers(0, 255, (32, 32), np.uint8))
predict(model, [data.parent / "images" / "c70.png", out / "noise.npy"], out / "review", request)
assert "torch" not in sys.modules
"""


def test_a_source_without_a_network_gets_all_the_trust(study, tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, study, tmp_path], check=True)
    metrics = json.loads((tmp_path / "evaluation" / "metrics.json").read_text())
    assert metrics["ece_near"] < metrics["ece_near_before"] / 2
    assert metrics["expected_dice_absolute_error"] < 0.03
    assert metrics["outer_missed"] <= 0.1
    assert metrics["accepted_share"] > 0.5 and metrics["accepted_soft_dice"] >= 0.6
    rows = read_rows(tmp_path / "review" / "review.csv")
    assert [(row["case"], row["decision"], row["unfamiliar"]) for row in rows] == [
        ("noise", "review", "True"),
        ("c70", "accept", "False"),
    ]
    assert all(Path(tmp_path, page, "report.html").is_file() for page in ("evaluation", "review"))
