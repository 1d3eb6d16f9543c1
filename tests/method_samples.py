"""Methods and batches for tests that don't train."""

from dataclasses import replace

import numpy as np
import torch

from trustseg.geometry import Geometry
from trustseg.methods import method_for, with_defaults
from trustseg.methods.maps import MapBatch
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan
from trustseg.study.cases import Structure
from trustseg.trust.maps import Maps
from trustseg.trust.sampling import draw_outlines


def task(name="ball", classes=2, raters=3, anonymous=False):
    labels = tuple(range(classes))
    return Task(Structure(name, tuple(map(str, labels)), labels), tuple(f"r{r}" for r in range(raters)), anonymous)


def made(name, tasks=None, ndim=2, **settings):
    """The method with its defaults under `settings`, and its new network."""
    sections = {
        "input": {"ndim": ndim, "channels": 1},
        "network": {"widths": [8, 12, 16]},
        "training": {"batch": 2, "patch": (16,) * ndim, "tile": (16,) * ndim},
        "method": {"name": name, **settings},
    }
    method = method_for(Plan.model_validate(with_defaults(sections)), tasks or [task()])
    torch.manual_seed(0)
    return method, method.build(pretrained=False)


def first_of(batched, classes):
    """The `Maps` of a batch's first window."""
    own = MapBatch(**{name: values[0].numpy() for name, values in batched.named().items()})
    shape = own.probability.shape[1:]
    heads, draws = (None if each is None else each.reshape(-1, classes - 1, *shape) for each in (own.heads, own.draws))
    (aleatoric,), (epistemic,) = own.aleatoric, own.epistemic
    others = {"log_strength": own.log_strength, "draws": draws, "gate": own.gate}
    return Maps(Geometry(shape), own.probability, aleatoric, epistemic, heads, **others)


def sampled(method, maps, count=48):
    return np.stack(list(draw_outlines(replace(maps, sampling=method.sampling), count)))


def batch(method, shape=(16, 16)):
    """Two images of noise, and masks of noise."""
    masks = [torch.randint(task.classes, (2, len(task.raters), *shape), dtype=torch.uint8) for task in method.tasks]
    return torch.randn(2, 1, *shape), torch.cat(masks, 1)
