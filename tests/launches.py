"""Several processes with torchrun's environment, on loopback alone, forked from one that has imported torch."""

import gc
import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
from dataclasses import dataclass

from torch.distributed import TCPStore

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *("torch._dynamo", "torch.distributed.run", "timm", "matplotlib", "tifffile"),
        *(
            "trustseg.cli.commands",
            "trustseg.cli.results",
            "trustseg.workflows.predict.run",
            "trustseg.workflows.train",
        ),
    ]
)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}


@dataclass
class Ended:
    code: int
    output: str


def loopback_store():
    """Left to itself, a store listens on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())


def launch(folder, size, job, *arguments):
    """Call `job`, as "module:function", in `size` processes. Unlike torchrun, nothing ends one when another fails."""
    store = loopback_store()
    shared = LOOPBACK | {"MASTER_PORT": store.port, "WORLD_SIZE": size, "TORCHELASTIC_USE_AGENT_STORE": True}
    logs = [folder / f"process-{rank}.txt" for rank in range(size)]
    processes = [
        _PROCESSES.Process(target=_run, args=(shared | {"RANK": rank, "LOCAL_RANK": rank}, log, job, arguments))
        for rank, log in enumerate(logs)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(600)
            assert process.exitcode is not None, "a process hangs"
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
    return [Ended(process.exitcode, log.read_text()) for process, log in zip(processes, logs, strict=True)]


def _run(environment, log, job, arguments):
    gc.freeze()  # or the collector would copy every page that came with the fork
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    os.environ.update({name: str(value) for name, value in environment.items()})
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    pkgutil.resolve_name(job)(*arguments)
