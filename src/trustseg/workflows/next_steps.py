"""The commands that are suggested in a command's closing lines. Each runs as printed."""

import itertools
import logging
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trustseg.study.cases import CheckedStudy
    from trustseg.study.in_memory import Data

log = logging.getLogger(__name__)


def suggest_training(data: Path | None, study: "CheckedStudy", config: Path | None, reading: Mapping[str, Any]) -> None:
    from trustseg.plan.config import read_config
    from trustseg.study.roles import fully_rated_groups
    from trustseg.trust.promises import of_study_size
    from trustseg.trust.settings import TrustSettings

    asked = TrustSettings(**read_config(config).get("trust", {}) if config else {})
    log.info("%s", of_study_size(len(fully_rated_groups(study)), asked.max_poor, len(study.structures) > 1))
    settings = _flags({"config": config} if config else {})
    log.info("Next:\n%s", command_line("train", data, *_flags(reading), *settings, "--out", unused_name("model")))


def suggest_using(
    model: Path,
    seen: frozenset[int],
    data: "Data",
    study: "CheckedStudy",
    reading: Mapping[str, Any],
    *options: str,
    scored: bool = False,
) -> None:
    """`reading` has the data options that the model doesn't remember, and `options` are further ones of evaluate.

    `seen` has the images that made the model. `scored` says that cross-validation has scored every case outside the
    test split.
    """
    from trustseg.workflows.rated_cases import unseen

    if not isinstance(data, Path | None):  # a study in memory, which no command can name
        return
    split = "test" if unseen(study.split("test"), seen) else "val" if study.split("val") else "all"
    patterns = {name: value for name in ("images", "masks") if (value := getattr(study.options, name))}
    flags = [*_flags({**reading, **patterns}), *options, *(() if split == "test" else ("--split", split))]
    log.info("Next:")
    if split == "test" or not scored:
        log.info("%s", command_line("evaluate", model, data, *flags, "--out", unused_name("evaluation")))
    if split != "test" and not scored:
        log.info("The study has no unseen test case, so that scores cases which helped to make the model.")
    inputs: Sequence[str | Path] = (study.split(split) or study.cases)[0].image.paths
    if len(inputs) > 1 and study.tables:  # only the manifest says which files are channels of one image
        inputs = [study.tables[0], *(() if split == "all" else ("--split", split))]
    gaps = ["--fill-gaps"] if study.options.fill_gaps else []
    log.info(
        "To predict, give new files or folders in place of this example:\n%s",
        command_line("predict", model, *inputs, *gaps, "--out", unused_name("review")),
    )


def _flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            words += [flag] if value is True else [flag, str(value)]
    return words


def unused_name(name: str) -> str:
    """Return `name`, or else the first of name-2, name-3 and so on that the working folder lacks."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def command_line(*words: str | Path | None) -> str:
    """Quote a command for this system's shell. A path that begins with a dash would be taken for an option."""
    texts = [
        f".{os.sep}{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word)
        for word in words
        if word is not None
    ]
    return "  trustseg " + (subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts))
