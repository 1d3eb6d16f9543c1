"""Downloads, from a hub that these tests run on the loopback address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub import constants, file_download, hf_hub_url
from safetensors.torch import save
from studies import tiny, write_study

import trustseg
from trustseg.networks import pretrained
from trustseg.networks.encoders import timm_encoder
from trustseg.plan.schema import NetworkPlan

WEIGHTS = save(timm.create_model("test_resnet").state_dict())
NETWORKS = {"hub": NetworkPlan(encoder="test_resnet"), "address": NetworkPlan(name="deeplabv3-resnet101")}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `content` under any name, and never answers the methods in `silent`."""
    state, over = SimpleNamespace(content=WEIGHTS, silent=(), asked=[]), threading.Event()
    digest = hashlib.sha256(WEIGHTS).hexdigest()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            state.asked.append(self.command)
            if self.command in state.silent:
                over.wait()
            self.send_response(200)
            for header in {"Content-Length": len(state.content), "ETag": digest, "X-Repo-Commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(state.content if self.command == "GET" else b"")

        do_GET = do_HEAD = answer

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address, before = f"http://127.0.0.1:{server.server_port}", set(threading.enumerate())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "ENDPOINT", address)
    for module in (constants, file_download):  # older versions keep a copy
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    assert hf_hub_url("any/model", "file").startswith(address)
    monkeypatch.setattr(pretrained, "coco_weights", lambda: SimpleNamespace(url=f"{address}/coco-{digest[:8]}.pth"))
    yield state
    over.set()
    for thread in set(threading.enumerate()) - before:
        if thread.name == "download":
            thread.join()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("source", NETWORKS)
def test_weights_are_downloaded_once(hub, source):
    pretrained.fetch(NETWORKS[source], 60)
    assert pretrained.cached(NETWORKS[source]).read_bytes() == WEIGHTS
    hub.asked.clear()
    pretrained.fetch(NETWORKS[source], 60)
    assert hub.asked == []


def test_downloaded_weights_reach_the_encoder(hub):
    pretrained.fetch(NETWORKS["hub"], 60)
    first, second = (timm_encoder("test_resnet", 1, (4, 4, 4), pretrained.cached(NETWORKS["hub"])) for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize("source", NETWORKS)
def test_a_download_that_stalls_is_given_up(hub, source):
    hub.silent = ("GET",)
    with pytest.raises(TimeoutError):
        pretrained.fetch(NETWORKS[source], 0.1)
    assert pretrained.cached(NETWORKS[source]) is None


@pytest.mark.parametrize("source", NETWORKS)
def test_offline_mode_asks_nobody(hub, source, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
        pretrained.fetch(NETWORKS[source], 60)
    assert hub.asked == []


def test_a_login_page_is_not_kept_as_weights(hub):
    hub.content = b"<html>Log in</html>"
    with pytest.raises(ConnectionError, match="another file"):
        pretrained.fetch(NETWORKS["address"], 60)
    assert pretrained.cached(NETWORKS["address"]) is None


def test_training_goes_on_without_a_silent_hub(hub, tmp_path, monkeypatch, caplog):
    hub.silent = ("HEAD", "GET")
    monkeypatch.setattr(pretrained, "_SECONDS_TO_ANSWER", 0.1)
    study = write_study(tmp_path, splits=(4, 2, 0))
    trustseg.train(study, out=tmp_path / "model", epochs=1, config=tiny(network={"encoder": "test_resnet"}))
    assert "test_resnet can't be downloaded" in caplog.text and "GET" not in hub.asked
    assert json.loads((tmp_path / "model/model.json").read_text())["plan"]["network"]["pretrained"] is False
