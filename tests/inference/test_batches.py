"""Images share batches without touching each other, and a device keeps their maps until they are done."""

import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from imitated_gpu import imitated
from method_samples import made, task

from trustseg.errors import InputError
from trustseg.inference import network_source
from trustseg.inference.device_workspace import DeviceWorkspace
from trustseg.inference.model import Model
from trustseg.inference.source import maps_of, with_maps, with_maps_or_errors
from trustseg.inference.tiling import Workspace
from trustseg.inference.torch_source import TorchSource
from trustseg.io.read import from_array
from trustseg.methods import NAMES
from trustseg.plan.schema import AugmentationPlan, InputPlan
from trustseg.runtime.parallel import thread_limit
from trustseg.transforms.preprocess import prepare
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.calibration import Calibration

CPU = torch.device("cpu")
KINDS = {"2D": (2, None), "3D": (3, None), "slices": (3, 1)}


class AsOnAGpu(TorchSource):
    @property
    def workspace(self):
        return Workspace() if self.fallbacks else DeviceWorkspace(self.device)


def source_of(kind="2D", name="tms", scale=0.6, device=CPU, made_as=TorchSource, classes=3):
    ndim, slices = KINDS[kind]
    method, network = made(name, [task(classes=classes)], ndim if slices is None else 2)
    for values in network.parameters():  # an untrained network's maps would be nearly flat
        values.data += 0.2 * torch.randn_like(values)
    changes = {
        "input": InputPlan(ndim=ndim, channels=1, scale=scale, slices=slices),
        "augmentation": AugmentationPlan(flips=(1,)),
    }
    return made_as(method.plan.model_copy(update=changes), method.tasks, method, network.to(device), device)


def images(*shapes):
    rng = np.random.default_rng(0)
    return [from_array(rng.normal(size=(1, *shape)).astype(np.float32), len(shape), 1) for shape in shapes]


def assert_same(found, wanted):
    for name, values in vars(wanted.structures["ball"]).items():
        if isinstance(values, np.ndarray):
            np.testing.assert_allclose(getattr(found.structures["ball"], name), values, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(np.concatenate(found.summaries), np.concatenate(wanted.summaries), atol=1e-3)


def batch_sizes(source):
    sizes = []
    source.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def test_images_share_a_batch_and_each_gets_the_maps_that_it_gets_alone():
    source, given = source_of(), images((20, 20), (50, 30), (9, 14), (20, 20), (20, 20))
    given[3].array[:] = 0
    sizes, together = batch_sizes(source), list(source.maps(given))
    assert sorted(sizes) == [1, 3, 6]  # by the shape of their windows
    for image, case in zip(given, together, strict=True):
        assert_same(case, maps_of(source, image))


def test_batches_run_on_a_thread_each_and_give_the_maps_of_one_thread(monkeypatch):
    monkeypatch.setattr(network_source, "_BATCH_PIXELS", 600)
    source, given, seen = source_of(), images((20, 20), (90, 70), (50, 30)), set()
    with thread_limit(1):
        wanted = list(source.maps(given))
    source.network.register_forward_pre_hook(lambda *_: seen.add((threading.get_ident(), torch.get_num_threads())))
    with thread_limit(2):
        found = list(source.maps(given))
        assert torch.get_num_threads() == 2
    assert {threads for _, threads in seen} == {1} and threading.get_ident() not in dict(seen)
    for case, alone in zip(found, wanted, strict=True):
        assert np.array_equal(case.structures["ball"].heads, alone.structures["ball"].heads)


def test_an_image_that_fills_a_group_is_done_before_the_next_is_read(monkeypatch):
    monkeypatch.setattr(network_source, "_GROUP_PIXELS", 2**17)
    waiting = iter(images((600, 600), (20, 20)))
    next(source_of().maps(waiting))
    assert len(list(waiting)) == 1


def test_a_source_holds_neither_the_prepared_image_nor_the_maps_that_it_gave(monkeypatch):
    held = []
    monkeypatch.setattr(
        network_source, "prepare", lambda *given: held.append(weakref.ref(own := prepare(*given))) or own
    )
    cases = source_of().maps(images((20, 20)))
    held.append(weakref.ref(next(cases)))
    assert [own() is None for own in held] == [True, True]


def test_a_refused_image_raises_after_those_before_it():
    found = with_maps(source_of(), images((20, 20), (20, 20, 20), (20, 20)), lambda image: image)
    assert next(found)[1].structures["ball"].probability.shape == (3, 20, 20)
    with pytest.raises(InputError, match="is 3D"):
        next(found)


@pytest.mark.parametrize("fault", ["refused", "NaN", "memory"])
def test_a_bad_image_in_a_batch_fails_alone(fault):
    source, given = source_of(scale=1), images(*[(16, 16)] * 5)
    given[1] = images((8, 8, 8))[0] if fault == "refused" else replace(given[1], array=given[1].array + 500)

    def spoil(_, inputs, outputs):
        if (bright := inputs[0].flatten(1).mean(1) > 100).any() and fault == "memory":
            raise MemoryError
        outputs[0][bright] = torch.nan

    source.network.register_forward_hook(spoil)
    found = dict(with_maps_or_errors(source, range(5), given.__getitem__))
    assert list(found) == [0, 1, 2, 3, 4]
    assert {"refused": "is 3D", "NaN": "NaN", "memory": "not enough memory"}[fault] in str(found.pop(1))
    for index, case in found.items():
        assert_same(case, maps_of(source, given[index]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [0.6, 1.4, 2.3])
def test_a_device_blends_and_resamples_as_numpy_does(kind, scale):
    (image,) = images((12, 23, 19)[-KINDS[kind][0] :])
    found, wanted = (
        maps_of(source_of(kind, scale=scale, made_as=own).with_fusion_and_flips(None, True), image)
        for own in (AsOnAGpu, TorchSource)
    )
    assert_same(found, wanted)


@pytest.mark.parametrize("fusion", [None, "averaging"])
@pytest.mark.parametrize("bias", [(0, 0.4), (0, 0.4, -0.7)])
def test_a_device_calibrates_as_the_trust_does_and_only_once(bias, fusion):
    trust, (image,) = Assessor({"ball": StructureFit(Calibration(1.7, bias))}, 0), images((23, 19))
    found, wanted = (
        Model(source_of(made_as=own, classes=len(bias)), trust).predict(image.array, fusion=fusion).maps["ball"]
        for own in (AsOnAGpu, TorchSource)
    )
    assert found.calibrated and not wanted.calibrated
    np.testing.assert_allclose(found.probability, wanted.probability, atol=1e-5)
    np.testing.assert_allclose(found.heads, wanted.heads, atol=1e-5)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")], ids=repr)
@pytest.mark.parametrize("short_for", ["maps", "a batch"])
def test_a_device_that_is_short_of_memory_gives_the_same_maps(short_for, error, monkeypatch):
    source, given = source_of(made_as=AsOnAGpu), images((20, 20), (50, 30), (20, 20))
    wanted, resized = list(source.maps(given)), DeviceWorkspace.resized

    def refuse(short):
        if short:
            raise error

    if short_for == "maps":  # of the second image, when the first is done
        monkeypatch.setattr(DeviceWorkspace, "resized", lambda *given: refuse(given[2][0] == 50) or resized(*given))
    else:
        source.network.register_forward_pre_hook(lambda _, inputs: refuse(len(inputs[0]) > 1))
    for found, case in zip(source.maps(given), wanted, strict=True):
        assert_same(found, case)


@pytest.mark.parametrize(("name", "kind"), [*((name, "2D") for name in NAMES), ("tms", "3D"), ("tms", "slices")])
def test_a_prediction_keeps_to_its_device_and_brings_back_only_finished_maps(name, kind):
    shape = (7, 31, 29)[-KINDS[kind][0] :]
    with imitated("cuda") as gpu:
        source = source_of(kind, name, device=gpu.device).with_fusion_and_flips(None, name == "tms")
        case = maps_of(replace(source, calibrations={"ball": Calibration(1.2)}), *images(shape))
    maps = [own for own in gpu.fetched if len(own) > 2]
    assert len(maps) >= 4 and all(sorted(own[1:]) == sorted(shape) for own in maps)
    assert len(gpu.fetched) - len(maps) == len(case.summaries) - 1
