"""A reviewer's port and token. They are kept, so that a page left open goes on when the server is started again."""

import json
import logging
import os
import re
import secrets
import socket
from contextlib import suppress

from trustseg.errors import InputError
from trustseg.review.places import Places, put_in_place

log = logging.getLogger(__name__)

HOST = "127.0.0.1"


def listen(places: Places, reviewer: str, port: int | None) -> tuple[socket.socket, str]:
    """A listening socket and the token. Without `port` it takes the last one, or any that is free."""
    path, last, token = places.state("reviewers", reviewer, "address"), 0, secrets.token_urlsafe(24)
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored, status = json.loads(path.read_bytes()), path.stat()
        private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
        if private and re.fullmatch(r"[\w-]{32}", stored["token"], re.ASCII):  # one that came with a copy may be known
            last, token = int(stored["port"]), stored["token"]
    try:
        listener = socket.create_server((HOST, last if port is None else port))
    except (OSError, OverflowError) as error:
        if port is not None or not last:
            why = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it is no port"
            raise InputError(f"Port {port} can't be used: {why}.", "Give another --port, or leave it out.") from error
        log.warning("Port %d is taken, so a page from last time won't reach this server. Use the new address.", last)
        listener = socket.create_server((HOST, 0))
    with places.scratch() as scratch:
        (scratch / path.name).touch(0o600)
        (scratch / path.name).write_text(json.dumps({"port": listener.getsockname()[1], "token": token}))
        put_in_place(scratch / path.name, path)
    return listener, token
