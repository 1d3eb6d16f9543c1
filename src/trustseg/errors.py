"""The error that bad input raises."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Something the user gave can't be used. `cause` names the file and what is wrong; `fix` says what to do."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it. `purpose` reads like "Reading scan.dcm"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}, which is not installed.",
            f'In your copy of trustseg, run: pip install ".[{extra}]"',
        ) from error
