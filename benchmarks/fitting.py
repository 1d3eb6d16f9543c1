"""Training alone, on data that are read once, so that reading and calibrating cost no row anything."""

import math
import tempfile
import time
from pathlib import Path

import torch
from sets import READING, manifest

from trustseg.inference.model import Model
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.methods import with_defaults
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.plan.planner import make_plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import describe
from trustseg.runtime.memory import reuse_freed_memory
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import State
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_source


class Bench:
    def __init__(self, data, name, device="cpu"):
        reuse_freed_memory()
        self.device = torch.device(device)
        self.study = inspect(manifest(data, name), DataOptions(**READING[name])).study
        self.roles, self.tasks = assign_roles(self.study), assign_heads(self.study)
        self._measured, self._caches = measure(self.study), {}

    def plan(self, settings):
        settings = with_defaults(settings) | {"data": self.study.options.model_dump()}
        return make_plan(self._measured, len(self.roles.train), describe(self.device), settings)

    def caches(self, plan):
        key = (plan.input.model_copy(update={"position": False}), plan.training.slots)
        if key not in self._caches:
            parts, folder = (self.roles.train, self.roles.choose), Path(tempfile.gettempdir())
            self._caches[key] = [Cache(self.study, cases, self.tasks, plan, folder) for cases in parts]
        return self._caches[key]

    def train(self, settings, watch=lambda state: None):
        plan = self.plan(settings)
        (train, val), state = self.caches(plan), State(new_source(plan, self.tasks, self.device), "")
        with tempfile.TemporaryDirectory() as folder:
            clock = Clock(time.monotonic(), 60 * (plan.training.minutes or math.inf))
            Loop(state, train, val, Path(folder), clock, progress=lambda *_: watch(state)).run()
        return state

    def finish(self, source, seconds, steps):
        fitter = AssessorFitter(self.study, self.roles, Clock(time.monotonic(), seconds))
        trust, _ = fitter.fit(source := source.frozen(), source.plan.trust, source.plan.training.seed)
        return Model.of_network(source, trust, frozenset(), {"steps": steps})
