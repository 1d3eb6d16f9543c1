"""One contract for every family of encoder: whatever trains also loads, and predicts at any size."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from studies import blob, tiny, write_study

import trustseg
from trustseg.networks.encoders import check_weights, pretraining, timm_encoder

WIDTHS = (4, 4, 4, 4, 4)
DINO = "vit_small_patch14_dinov2.lvd142m"
STRIDES = {
    "test_resnet": [2, 4, 8, 16],
    "test_efficientnet": [2, 4, 8, 16],
    "test_convnext": [4, 8, 16, 32],
    DINO: [2, 4, 8, 16],
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(4, 2, 0))


@pytest.fixture(autouse=True)
def narrow_dino(monkeypatch):
    """The real architecture, with fewer and narrower blocks."""
    create, narrow = timm.create_model, {"embed_dim": 24, "depth": 6}
    monkeypatch.setattr(
        timm, "create_model", lambda name, **given: create(name, **given, **narrow if name == DINO else {})
    )


def trained(study, out, **network):
    config = tiny(network={"widths": WIDTHS, "pretrained": False} | network, training={"batch": 4})
    return trustseg.train(study, out=out, epochs=1, config=config)


@pytest.mark.parametrize("name", STRIDES)
def test_an_encoder_gives_the_channels_and_strides_that_it_states(name):
    encoder, image = timm_encoder(name, 2, WIDTHS), torch.randn(2, 2, 48, 80)
    assert encoder.strides == STRIDES[name]
    stated = [(2, c, -(-48 // s), -(-80 // s)) for c, s in zip(encoder.channels, STRIDES[name], strict=True)]
    levels = encoder(image, image)
    assert [level.shape for level in levels] == stated
    sum(level.square().sum() for level in levels).backward()
    assert next(encoder.body.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("name", STRIDES)
def test_an_encoder_that_trains_also_loads(small, tmp_path, name):
    model, loaded = trained(small, tmp_path, encoder=name), trustseg.load(tmp_path)
    for shape in ((9, 9), (45, 70)):
        image = blob(np.random.default_rng(0), shape)[0]
        probability = loaded.predict(image).probability
        assert probability.shape == (2, *shape)
        np.testing.assert_allclose(probability, model.predict(image).probability, atol=1e-4)
    inputs, own = json.loads((tmp_path / "model.json").read_text())["plan"]["input"], timm.get_pretrained_cfg(name)
    assert inputs["mean"] + inputs["std"] == pytest.approx([255 * np.mean(own.mean), 255 * np.mean(own.std)])


def test_weight_keys_are_timms_own_under_body():
    keys = timm.create_model("resnet10t", features_only=True, out_indices=(0, 1, 2, 3)).state_dict()
    assert list(timm_encoder("resnet10t", 3, WIDTHS).state_dict()) == [f"body.{key}" for key in keys]


def test_an_encoder_says_how_many_stages_it_has():
    assert [pretraining(name).stages for name in ("test_resnet", "test_convnext")] == [5, 4]


@pytest.mark.parametrize(("name", "widths"), [("resnet_of_my_own", WIDTHS), ("test_convnext", (4,) * 7)])
def test_an_encoder_that_cannot_be_built_is_refused_before_training(small, tmp_path, name, widths):
    with pytest.raises(trustseg.InputError, match=f"network.encoder '{name}' can't be built"):
        trained(small, tmp_path, encoder=name, widths=widths)
    assert not list(tmp_path.glob("*.safetensors"))


def test_weights_come_from_a_local_file_which_the_model_then_does_without(small, tmp_path):
    own, path = timm.create_model("test_convnext").state_dict(), tmp_path / "own weights.safetensors"
    save_file(own, path)
    model = trained(small, tmp_path / "model", encoder="test_convnext", pretrained=True, weights=str(path))
    path.unlink()
    key = "stages.0.blocks.0.mlp.fc1.weight"
    kept = model.source.network.encoder.body.state_dict()[key.replace(".", "_", 1)]
    torch.testing.assert_close(kept, own[key], atol=2e-3, rtol=0)
    assert trustseg.load(tmp_path / "model").predict(blob(np.random.default_rng(0))[0]).mask.shape == (32, 32)


@pytest.mark.parametrize("content", [None, b"not weights", {"other.weight": torch.ones(2)}])
def test_a_file_without_the_encoders_weights_is_refused(tmp_path, content):
    path = tmp_path / "wrong.pth"
    if content:
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(trustseg.InputError, match=r"wrong\.pth"):
        check_weights("test_efficientnet", 3, WIDTHS, path)
