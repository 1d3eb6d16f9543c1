"""Small views, rows and summaries for the tests of the pages."""

import numpy as np

from trustseg.geometry import Geometry
from trustseg.image import Image, ImageRef
from trustseg.metrics.calibration import CalibrationBins
from trustseg.metrics.paired import HIGHER_IS_BETTER, Difference, summarise_method
from trustseg.metrics.scoring import CASE_MEANS, CaseScore, score_case
from trustseg.metrics.summary import Record
from trustseg.raters.audit import Auditor
from trustseg.report.views import CaseView, ReviewRow, SizeView, StructureView
from trustseg.study.cases import Case, LoadedCase

AWKWARD = ("<b>x", "</script><b>y", "=1+1", 'a "quoted", name', "$\\oops$", "__proto__")


def box(shape, *ranges):
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(*span) for span in ranges)] = 1
    return mask


def structure(mask, doubtful=None, name="lesion", classes=("background", "lesion"), **outlines):
    """Probability 0.8 for the mask's class, and half the greatest aleatoric uncertainty where `doubtful`."""
    count = len(classes)
    probability = np.stack([np.where(mask == k, 0.8, 0.2 / (count - 1)) for k in range(count)]).astype(np.float32)
    aleatoric = (0 * mask if doubtful is None else doubtful) * np.float32(np.log(count) / 2)
    return StructureView(name, classes, mask, probability, aleatoric, np.full(mask.shape, 0.02), **outlines)


def view(name, *structures, geometry=None, array=None, **image):
    shape = structures[0].mask.shape
    array = np.full((1, *shape), 100, np.uint8) if array is None else array
    return CaseView(name, Image(array, geometry or Geometry(shape), **image), structures)


def row(name, dice=0.5, size=100.0, reason="Raters would disagree.", unfamiliar=False):
    sizes = (SizeView("lesion", size, 0.8 * size, 1.2 * size, "px"),)
    advice = "accept" if dice >= 0.7 else "review"
    return ReviewRow(name, advice, reason, dice, (dice - 0.1, dice + 0.05), 1 - dice, unfamiliar, sizes)


def evaluated(names, raters, name="lesion"):
    """Records and views of cases on which the model strays further and further from the raters."""
    records, views = [], []
    masks = np.stack([box((32, 32), (8, 20 + n % 3), (8, 20)) for n in range(len(raters))])
    for index, case in enumerate(names):
        shown = structure(np.roll(masks[0], index, 1), name=name, references=list(zip(raters, masks, strict=True)))
        score = score_case(
            probability=shown.probability,
            mask=shown.mask,
            aleatoric=shown.aleatoric,
            samples=lambda count, mask=shown.mask: np.stack([mask] * count),
            masks=masks,
            raters=raters,
            predicted_raters=dict.fromkeys(raters, shown.mask),
            classes=shown.classes,
        )
        records.append(Record(case, case, {name: score}, ranking=index, expected_dice=0.5))
        views.append(view(case, shown))
    return records, views


def compared(labels, gap=0.001):
    """Rows with every metric and two seeds, each row `gap` behind the one before, and their differences."""
    sums = np.zeros((3, 10))
    sums[:, 4] = 10, 4.5, 4

    def records(value):
        bins, means = CalibrationBins(sums), dict.fromkeys(CASE_MEANS, value) | {"hd95": 143.2 - value}
        score = CaseScore(**means, calibration=bins, calibration_near=bins, hd95_unit="mm")
        return [Record(f"c{n}", f"g{n}", {"ball": score}, n, measures={"seconds_per_image": 12.5}) for n in range(3)]

    rows = [
        summarise_method(label, {seed: records(0.8 - gap * (n + seed / 2)) for seed in (0, 1)}, {}, [(10, 1.0)])
        for n, label in enumerate(labels)
    ]
    gaps = [Difference(label, key, labels[0], -gap, -0.01, 0.01) for label in labels[1:] for key in HIGHER_IS_BETTER]
    return rows, gaps


def audited(names, raters, anonymous=False):
    """An audit in which the last rater's mask of the first case is flipped, and the loader of its cases."""
    auditor, loaded = Auditor(anonymous=anonymous), {}
    for index, name in enumerate(names):
        masks = np.stack([box((64, 64), (4, 20 + n % 2), (4 + 7 * index, 16 + 7 * index)) for n in range(len(raters))])
        if index == 0:
            masks[-1] = masks[-1, ::-1].copy()
        auditor.add(name, "lesion", masks, raters)
        image = Image(np.zeros((1, 64, 64), np.uint8), Geometry((64, 64)))
        case = Case(name, ImageRef(()), (), name)
        loaded[name] = LoadedCase(case, image, {"lesion": masks}, {"lesion": np.ones(len(raters), bool)})
    return auditor.result(), loaded.__getitem__
