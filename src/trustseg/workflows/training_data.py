"""The study that `train` learns from: one or several, split so that what is held out is fit to judge by."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from trustseg.plan.config import options_as_trained, validated
from trustseg.runtime.progress import Progress
from trustseg.study.cases import CheckedStudy, identities
from trustseg.study.checks.inspection import Inspection, inspect
from trustseg.study.in_memory import Data
from trustseg.study.joining import join_studies
from trustseg.study.listing.inputs import list_data, names_a_test_split
from trustseg.study.options import DataOptions
from trustseg.study.roles import with_fair_splits, with_learned_in_train, with_one_split, with_test_groups_whole
from trustseg.training.checkpoint import Checkpoint
from trustseg.training.fine_tuning import StartingModel
from trustseg.training.run import began_with
from trustseg.workflows.studies import SPLIT_PROBLEMS, log_problems, without_problems
from trustseg.worklist.reviews import sync_corrections

log = logging.getLogger(__name__)

_TIDIED = ("spelling", "undeclared label")  # the kinds of problem that a literal reading would not have


@dataclass(frozen=True)
class TrainingData:
    """`reading` holds the data options that were given. Patterns among them are for the first of `paths`."""

    paths: Sequence[Data]
    reading: Mapping[str, Any]
    folds: bool
    start: StartingModel | None = None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        for path in self.paths:
            sync_corrections(path)

    def study(self, out: Path, progress: Progress) -> CheckedStudy:
        studies = [self._checked(number, out, progress) for number in range(len(self.paths))]
        study, start = studies[0], self.start
        if start:
            source = start.model.source
            anonymous = any(task.anonymous for task in source.tasks) and self.reading.get("raters") != "named"
            study = start.with_its_heads(join_studies(studies, source.structures, anonymous))
        elif len(studies) > 1 or any(rating.unlabelled for case in study.cases for rating in case.ratings):
            study = join_studies(studies)
        if len(studies) > 1:
            named = (one for number, one in enumerate(studies) if self._names_a_test_split(number))
            study = with_test_groups_whole(study, identities(case for one in named for case in one.split("test")))
        if start and start.model.source.kept_folds and not self.has_own_test_split():
            study = with_learned_in_train(study, start.trained(study))
        if not self.folds:
            backed_by = start.model.provenance.get("backed_by", ()) if start else ()
            study = with_fair_splits(study, start.trained(study) if start else frozenset(), backed_by)
        for line in Inspection(study, ()).overview():
            log.info("%s", line)
        if any(case.reviewed for case in study.cases):
            log.info(
                "Reviewed cases train the model, but back no promise: they are not a random sample of raters' work."
            )
        return study

    def has_own_test_split(self) -> bool:
        return any(map(self._names_a_test_split, range(len(self.paths))))

    def _names_a_test_split(self, number: int) -> bool:
        return names_a_test_split(self.paths[number], self._options(number))

    def _options(self, number: int) -> DataOptions:
        if self.checkpoint:
            options = validated(DataOptions, self.checkpoint.plan.data.model_dump() | dict(self.reading))
        else:
            options = options_as_trained(self.start.model.reading if self.start else DataOptions(), self.reading)
        if number:
            options = options.model_copy(update={"images": None, "masks": None})
        if (self.start or number) and any(row.provenance for row in list_data(self.paths[number], options).rows):
            # A review's masks describe themselves.
            return DataOptions(raters=options.raters, fill_gaps=options.fill_gaps)
        return options

    def _checked(self, number: int, out: Path, progress: Progress) -> CheckedStudy:
        """A run that began when stray pixels were a class, or two spellings two names, goes on with that reading."""
        path, options = self.paths[number], self._options(number)
        read = partial(inspect, path, options, progress=progress)
        inspection = read()
        if self.folds:
            keep_test = names_a_test_split(path, options)  # only cases that the user set aside stay out of the folds
            inspection = without_problems(inspection, ("splits",) if keep_test else SPLIT_PROBLEMS)
            inspection = replace(inspection, study=with_one_split(inspection.study, keep_test))
        elif any(case.reviewed for case in inspection.study.cases):  # they are split anew
            inspection = without_problems(inspection, ("splits",))
        elif self.checkpoint and any(problem.kind in _TIDIED for problem in inspection.problems):
            literal = read(literal=True)
            if (
                not literal.errors
                and literal.study != inspection.study
                and began_with(self.checkpoint, literal.study, out)
            ):
                log.warning(
                    "The study is read as when this run began. trustseg check shows how a new run would read it."
                )
                inspection = literal
        inspection.raise_errors()
        log_problems(inspection)
        return inspection.study
