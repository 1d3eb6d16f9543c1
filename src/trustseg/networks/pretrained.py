"""Getting pretrained weights into the usual caches, within a time limit. Nothing else reaches for the internet."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import huggingface_hub as hub
import torch
from huggingface_hub.errors import EntryNotFoundError

from trustseg.io.atomic import write_bytes
from trustseg.networks.deeplab import coco_weights
from trustseg.plan.schema import NetworkPlan

_SECONDS_TO_ANSWER = 6.0


def fetch(network: NetworkPlan, seconds: float) -> None:
    """Download the network's weights unless they are cached. Hubs and proxies fail with errors of many kinds."""
    repository, names, url = _source(network)
    if cached(network):
        return
    if hub.constants.HF_HUB_OFFLINE:
        raise ConnectionError("HF_HUB_OFFLINE is set")
    if not repository:
        return _with_timeout(seconds, partial(_download, url))
    for name in names:
        address = hub.hf_hub_url(repository, name)
        with suppress(EntryNotFoundError):
            # The download itself would retry a silent hub for minutes.
            _with_timeout(_SECONDS_TO_ANSWER, partial(hub.get_hf_file_metadata, address, timeout=_SECONDS_TO_ANSWER))
            return _with_timeout(seconds, partial(hub.hf_hub_download, repository, name))
    raise FileNotFoundError(f"{repository} holds no {names[0]}")


def cached(network: NetworkPlan) -> Path | None:
    repository, names, url = _source(network)
    found = [hub.try_to_load_from_cache(repository, name) for name in names] if repository else [_in_torch_cache(url)]
    return next((Path(path) for path in found if isinstance(path, str | Path) and Path(path).is_file()), None)


def _source(network: NetworkPlan) -> tuple[str, list[str], str]:
    """Return the weights' Hugging Face repository and possible file names, and a URL for use without a repository."""
    if network.name != "unet":
        return "", [], coco_weights().url
    import timm

    listed = timm.models.get_pretrained_cfg(network.encoder or "")
    if listed is None or not (listed.hf_hub_id or listed.url):
        raise LookupError("timm lists none")
    names = [listed.hf_hub_filename] if listed.hf_hub_filename else ["model.safetensors", "pytorch_model.bin"]
    return listed.hf_hub_id or "", names, str(listed.url)


def _in_torch_cache(url: str) -> Path:
    return Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]


def _download(url: str) -> None:
    """Download weights into torch's cache, as torch.hub would, but with a timeout."""
    with urlopen(url, timeout=_SECONDS_TO_ANSWER) as response:
        content, target = response.read(), _in_torch_cache(url)
    named = torch.hub.HASH_REGEX.search(target.name)
    if named and not hashlib.sha256(content).hexdigest().startswith(named[1]):
        raise ConnectionError(f"{url} gave another file")
    write_bytes(target, content)


def _with_timeout(seconds: float, job: Callable[[], object]) -> None:
    """Run a job, and raise TimeoutError after `seconds`. Its daemon thread can't keep the process from ending."""
    outcome: Future[object] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="download", daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise TimeoutError(f"the server took more than {seconds:.0f} s")
    outcome.result()
