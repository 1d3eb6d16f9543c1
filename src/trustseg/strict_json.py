"""Results as values that any JSON reader takes."""

import dataclasses
import math
from typing import Any


def plain(value: Any) -> Any:
    """Dataclasses, arrays and tuples as dicts, lists and numbers. NaN and infinity become None."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
