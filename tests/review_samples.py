"""Predict folders from a model that only cuts at grey levels, and a page's side of the review server."""

import csv
import functools
import time
import uuid
from dataclasses import dataclass, replace

import nibabel
import numpy as np
from scipy import special
from starlette.testclient import TestClient
from studies import blob, read_rows, save, write_study

from trustseg.inference.model import Model
from trustseg.inference.predictions_source import PredictionsSource
from trustseg.inference.source import Source
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.review.app import make_app
from trustseg.runtime.clock import Clock
from trustseg.study.cases import Structure
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.reader_maps import ReaderMaps
from trustseg.trust.settings import PredictOptions, TrustSettings
from trustseg.workflows.predict.run import predict
from trustseg.worklist.folder import Worklist
from trustseg.worklist.records import load_case, save_case
from trustseg.worklist.reviews import Reviews

TOKEN = "t" * 32
ADDRESS = f"http://127.0.0.1:8000/{TOKEN}/"
BALL = (Structure("ball", ("background", "ball"), (0, 255)),)
EYE = (
    Structure("disc", ("background", "rim, outer", "cup"), (0, 7, 3)),
    Structure("spot", ("background", "spot"), (0, 1)),
)
HEART = (Structure("heart", ("background", "right ventricle", "myocardium", "left ventricle"), (0, 1, 2, 3)),)
THICK_SLICES = np.diag([2.0, 2.0, 10.0, 1.0])  # a voxel is 0.04 mL


@dataclass(frozen=True)
class Given(Source):
    """Gives the same bare masks for every image."""

    structures: tuple
    masks: list
    readers_mask: np.ndarray | None = None  # of the first structure

    def maps(self, images):
        for image in images:
            grid, first = image.geometry, self.structures[0]
            pairs = zip(self.structures, self.masks, strict=True)
            maps = {one.name: LabelMap.of(grid, len(one.classes), in_file_order(mask)) for one, mask in pairs}
            if self.readers_mask is None:
                yield CaseMaps(maps, [])
            else:
                one_hot = np.equal.outer(range(len(first.classes)), in_file_order(self.readers_mask)).astype(np.float32)
                yield CaseMaps(maps, [], reader={first.name: ReaderMaps(grid, one_hot)})


def in_file_order(shown):
    """Turn (slices, rows, columns), as the page shows them, into the axes of an upright NIfTI file."""
    return shown.T[::-1, ::-1].astype(np.uint8)


def heart(slices=8, side=40):
    """Two discs and a ring, the same on every slice."""
    rows, columns = np.indices((side, side))
    left, right = np.hypot(rows - 20, columns - 26), np.hypot(rows - 20, columns - 11)
    return np.stack([np.select([left < 6, left < 9, right < 7], [3, 2, 1])] * slices).astype(np.uint8)


@dataclass(frozen=True)
class Levels(Source):
    structures: tuple
    level: float = 125

    def maps(self, images):
        for image in images:
            grey, maps = image.array[0].astype(np.float32), {}
            for structure in self.structures:
                cuts = [
                    special.expit((grey - self.level - 40 * step) / 6) for step in range(len(structure.classes) - 1)
                ]
                maps[structure.name] = Maps.of(image.geometry, -np.diff([np.ones_like(grey), *cuts, 0 * grey], axis=0))
            yield CaseMaps(maps, [np.array([grey.mean(), grey.std()])])


@functools.cache
def fitted(structures, folder):
    def draw(inside, number):
        return {
            (rater, each.name): np.take(each.values, sum(inside + reach > step for step in range(len(each.values) - 1)))
            for each in structures
            for rater, reach in (("a", -0.3), ("b", 0.3))
        }

    data = write_study(folder / structures[0].name, draw, splits=(6, 6, 0))
    study = inspect(data, DataOptions(), structures=structures).study
    fitter = AssessorFitter(study, assign_roles(study), Clock(time.monotonic()))
    return Model(Levels(structures), fitter.fit(Levels(structures), TrustSettings())[0])


def scan(seed, shape=(32, 40)):
    return blob(np.random.default_rng(seed), shape)[0]


class Project:
    """A folder with scans/ and the predict folder out/."""

    def __init__(self, root, models):
        self.root, self.out, self._models = root, root / "out", models

    def add(self, *names):
        for name in names:
            save(self.root / "scans" / f"{name}.png", scan(list(name.encode())))
        return self

    def predict(self, *inputs, structures=BALL, level=125, **options):
        model = replace(fitted(structures, self._models), source=Levels(structures, level))
        if "predictions" in options:
            model = Model(PredictionsSource(structures, (2, 1), mask_only=True), Assessor.unfitted(structures))
        result = predict(model, inputs or [self.root / "scans"], self.out, PredictOptions(), **options)
        assert not result.failures
        return result

    def outline(self, *masks, structures=HEART, reader=None, **row):
        """Predict the volume "scan" as these masks, given as the page shows them. `row` changes its row of the list."""
        path = save(self.root / "scans" / "scan.nii.gz", 60 + 30 * in_file_order(masks[0]), THICK_SLICES)
        assessor = Assessor({one.name: StructureFit() for one in structures}, alarm_level=1.0)
        assert not predict(
            Model(Given(structures, masks, reader), assessor), [path], self.out, PredictOptions()
        ).failures
        record = load_case(self.out, "scan")
        save_case(self.out, replace(record, row=replace(record.row, **row)))
        return self

    def corrected(self, reviewer="ann"):
        """The saved mask of the volume "scan", as the page shows it."""
        return np.asarray(nibabel.load(self.out / "corrections" / reviewer / "scan/mask.nii.gz").dataobj)[::-1, ::-1].T

    def page(self, reviewer="ann"):
        """Of a server that has just started."""
        reviews = Reviews(Worklist(self.out))
        app = make_app(reviews, reviews.register(reviewer), TOKEN, lambda case: None)
        reviews.sync()
        return Page(TestClient(app, ADDRESS), reviews)

    def manifest(self):
        path = self.out / "corrections" / "manifest.csv"
        rows = read_rows(path) if path.exists() else []
        return {(row["case"], row["rater"], row["structure"]): row["origin"] for row in rows}

    def table(self, separator=","):
        with (self.out / "decisions.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, delimiter=separator))


class Page:
    def __init__(self, client, reviews=None):
        self.client, self.reviews = client, reviews

    def get(self, path, **query):
        answer = self.client.get(f"api/{path}", params=query)
        assert answer.status_code == 200, answer.text
        return answer

    def post(self, path, status=200, **content):
        answer = self.client.post(f"api/{path}", json=content)
        assert answer.status_code == status, answer.text
        return answer.json()

    def state(self, case=None):
        state = self.get("state").json()
        return state["cases"][case] if case else state

    def decide(self, case, decision="accepted", **more):
        return self.post("decision", case=case, decision=decision, digest=self.state(case)["digest"], **more)

    def edit(self, case, op, **more):
        return self.post("edit", **{"case": case, "op": op, "id": uuid.uuid4().hex} | more)

    def paint(self, case, start, length, value=1, **more):
        return self.edit(case, "runs", runs=[start, length, value], **more)

    def plane(self, case, layer="mask", **query):
        answer = self.get("plane", case=case, layer=layer, **query)
        shape, kind = tuple(map(int, answer.headers["X-Shape"].split(","))), answer.headers["X-Type"]
        values = np.frombuffer(answer.content, "uint8" if kind == "rgb" else kind)
        return values.reshape(*shape, *[3] * (kind == "rgb")).copy()

    def volume(self, case, layer="mask", **query):
        slices = self.get("case", case=case).json()["shape"][0]
        return np.stack([self.plane(case, layer, index=index, **query) for index in range(slices)])

    def wait(self):
        """Do what the server does a moment later."""
        self.reviews.sync()
        return self


def painted(labels, start, length, value=1):
    labels = labels.copy()
    labels.reshape(-1)[start : start + length] = value
    return labels
