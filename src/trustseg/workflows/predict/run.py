"""`trustseg predict`: maps for every input, a review list and a page to work through it.

`predict` runs the command from top to bottom, and `_predict_cases` takes each case from its image to its files.
"""

import itertools
import logging
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.model import Model
from trustseg.inference.side_by_side import for_each_case
from trustseg.inference.source import MORE_MEMORY, with_maps_or_errors
from trustseg.io.atomic import guarded_by
from trustseg.io.names import safe_name
from trustseg.io.read import read_image
from trustseg.outputs.folder import OutputFolder
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.store.description import is_model
from trustseg.store.loading import open_model
from trustseg.study.listing import rows as listing
from trustseg.study.listing.inputs import find_inputs, manifest_rows
from trustseg.study.problems import count, some
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import LEAST_BATCH
from trustseg.trust.promises import Thresholds, class_label
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.messages import full_disk_explained
from trustseg.workflows.predict.earlier_runs import Cases, RunFingerprint, stable_names, up_to_date_record
from trustseg.workflows.rated_cases import reading_outputs
from trustseg.workflows.result import Result, Row, as_table
from trustseg.worklist import sharing, writing
from trustseg.worklist.folder import Worklist
from trustseg.worklist.records import (
    PAGE,
    REVIEW_TABLE,
    BatchAlarm,
    CaseRecord,
    Failure,
    ListRecord,
    Promise,
    absolute,
    save_case,
)

log = logging.getLogger(__name__)

_OUTDATED = "It was predicted with another model, options or release, so the promises of this list don't cover it."
_MORE_ROOM = "Free some space, and run the same command again. Finished cases are kept."


@dataclass(frozen=True, eq=False, repr=False)
class PredictResult(Result):
    """From `trustseg.predict`. `rows` is the review list, most urgent first, as in review.csv.

    `failures` has a row for each input that could not be predicted, and `promises` the guarantees in words.
    """

    rows: list[Row]
    failures: list[Row]
    promises: tuple[str, ...]
    report: Path
    table: Path  # review.csv
    acceptance: str = ""  # the promise about the accepted cases, or why there is none

    _COLUMNS_SHOWN = ("rank", "case", "decision", "expected_dice", "novelty", "reason")

    @property
    def headline(self) -> str:
        review = sum(row["decision"] == "review" for row in self.rows)
        unfamiliar = sum(row["unfamiliar"] for row in self.rows)
        counts = f"{review:,} to review ({unfamiliar:,} unfamiliar), {len(self.rows) - review:,} accepted"
        if drawn := sum(row["spot_check"] for row in self.rows):
            counts += f". Spot checks: {drawn:,}"
        return f"{count(len(self.rows), 'case')}: {counts}. {self.acceptance}"

    @cached_property
    def summary(self) -> str:
        headline = self.headline
        if self.failures:
            headline += f" {count(len(self.failures), 'input')} could not be predicted: see failures."
        return headline


class _ReadCase(NamedTuple):
    name: str
    ref: ImageRef
    image: Image
    record_fields: dict[str, Any]  # those of its record that say what it is made from


def predict(
    model_or_folder: Path | Model,
    inputs: Sequence[Path],
    out: Path,
    options: PredictOptions,
    *,
    predictions: Sequence[str | Path] = (),
    split: str | None = None,
    fill_gaps: bool = False,
    spot_checks: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """Predict the inputs into the folder `out`, whose earlier cases stay on the list. A bad file doesn't stop the rest.

    Under torchrun, only the first process returns rows and failures.
    """
    if spot_checks is not None and spot_checks < 0:
        raise InputError(f"There can't be {spot_checks} spot checks.", "Give a number of cases, or 0 for none.")

    # Open the model, and find the images and any other model's outputs for them.
    model = _open(model_or_folder, bool(predictions), options, device)
    launch = current_launch()
    cases = _find_cases(model, inputs, split, fill_gaps) if launch.leads or predictions else []
    if predictions:
        model = reading_outputs(model, predictions, cases)
    thresholds = model.thresholds(options)
    fingerprint = RunFingerprint(model_or_folder, options, model.files)
    manifest = manifest_rows(inputs)
    protected = [*inputs, *model.files.paths(), *_files_of(manifest)]  # never replaced, even if they lie in `out`
    predict_cases = partial(_predict_cases, model, options, fingerprint)

    if not launch.leads:  # under torchrun, the other processes predict the cases that the first one hands them
        sharing.follow(launch, out, protected, predict_cases)
        return PredictResult([], [], thresholds.promises, out / PAGE, out / REVIEW_TABLE)

    with full_disk_explained(out, _MORE_ROOM), writing.writing_to(out, protected) as output:
        # Name the cases, and secure the reviewers' work before any mask is replaced.
        earlier = Worklist(out).records()
        cases = stable_names(cases, earlier, {safe_name(row.case) for row in manifest}, fingerprint)
        writing.prepare(output, dict(cases), earlier, fingerprint.digest)

        # Predict, assess and write each case. The work is done as its results are collected.
        if launch.size > 1:
            results = sharing.lead(launch, output, cases, predict_cases)
        else:
            results = predict_cases(output, cases)
        records, failures = _collect(results, cases, progress)

        # Judge the batch as a whole, and rank it together with the folder's other cases.
        kept, outdated = _other_cases(earlier.values(), cases, out, fingerprint.digest)
        current = _with_batch_alarms(model, records, kept, out)
        is_shifted = any(record.batch_alarm for record in current[: len(records)])
        records = _ranked(current, outdated, model.settings.order == "patch_score")

        # Write the lists and the page, and bring the reviewers' tables up to date.
        list_record = ListRecord(
            failures=writing.write_failures(output, failures, [image for _, image in cases]),
            groups=_groups(records, manifest),
            promises=thresholds.promises,
            cautions=tuple(dict.fromkeys(record.batch_alarm.caution for record in current if record.batch_alarm)),
            model=model_or_folder.resolve().name if isinstance(model_or_folder, Path) else "model",
            measure=thresholds.dice_name,
            fingerprint=fingerprint.digest,
            model_digest="" if outdated else fingerprint.model_digest,
            promise=_promise(thresholds),
            spot_checks_wanted=spot_checks,
            size_errors={} if outdated else model.assessor.patient_errors(model.source.structures),
            lesion_classes=_lesion_classes(model, thresholds),
        )
        table, list_record = writing.write_lists(output, records, list_record)
        return PredictResult(
            rows=as_table(table),
            failures=[failure.as_row() for failure in failures],
            promises=(*list_record.all_cautions, *thresholds.promises),
            report=output.latest(out / PAGE),
            table=output.latest(out / REVIEW_TABLE),
            acceptance=list_record.all_cautions[0] if is_shifted or list_record.failed else thresholds.acceptance,
        )


def _predict_cases(
    model: Model, options: PredictOptions, fingerprint: RunFingerprint, output: OutputFolder, cases: Cases
) -> Generator[CaseRecord | Failure, None, None]:
    """Take each case from its image to its files, and yield its record or its failure, in any order.

    While the next images are read and predicted, threads or worker processes assess and write the last ones.
    """
    to_predict = []
    for name, ref in cases:
        if record := up_to_date_record(output, name, ref, fingerprint):
            yield record
        else:
            to_predict.append((name, ref))

    unreadable: list[tuple[Failure, dict[Path, str]]] = []

    def read_images() -> Iterator[_ReadCase]:
        for name, ref in to_predict:
            try:
                with memory_explained(str(ref), MORE_MEMORY):
                    image = read_image(ref)
                    record_fields = fingerprint.record_fields(ref, image)
            except InputError as error:
                unreadable.append((Failure(name, ref, error.cause, error.fix), {}))
            else:
                yield _ReadCase(name, ref, image, record_fields)
                del image  # free a large scan before the next is read

    source = model.source_to_predict_with(options)
    image_of = attrgetter("image")
    mapped = with_maps_or_errors(source, read_images(), image_of)
    assess_and_write = partial(_assess_and_write, model.without_network(), options, output)
    written = for_each_case(source, assess_and_write, mapped, image_of, len(to_predict))

    short_of_memory = []
    # Warning filters are global: set by two threads at once, they would undo each other.
    with warnings.catch_warnings(action="ignore"), closing(written):
        for result, kept_files in itertools.chain(written, unreadable):
            output.warnings.update(kept_files)
            if isinstance(result, Failure) and result.fix == MORE_MEMORY and len(to_predict) > 1:
                short_of_memory.append((result.case, result.image))
            else:
                yield result
    for case in short_of_memory:  # alone now, since the cases beside it may have held the memory that it needs
        yield from _predict_cases(model, options, fingerprint, output, [case])


def _assess_and_write(
    model: Model, options: PredictOptions, output: OutputFolder, case: _ReadCase, maps: CaseMaps | InputError
) -> tuple[CaseRecord | Failure, dict[Path, str]]:
    """Calibrate and score a case's maps, decide on it, and write its files and its record.

    It may run in a worker process, so it guards the folder itself, and returns the guard's warnings too.
    """
    name, ref, image, record_fields = case
    if isinstance(maps, InputError):
        return Failure(name, ref, maps.cause, maps.fix), {}
    try:
        with memory_explained(str(ref), MORE_MEMORY), guarded_by(output.path, output):
            prediction = model.assess(replace(image, notes=image.notes + maps.notes), maps, options, in_place=True)
            record = writing.write_case(output, name, prediction, record_fields, is_seen=model.has_seen(image))
    except InputError as error:
        return Failure(name, ref, error.cause, error.fix), output.warnings
    return record, output.warnings


def _open(folder: Path | Model, has_predictions: bool, options: PredictOptions, device: str | None) -> Model:
    if isinstance(folder, Path) and ("{case}" in str(folder) or (any(folder.glob("*")) and not is_model(folder))):
        raise InputError(
            f"{folder} is not a model folder.",
            "For another model's outputs, make a checker with trustseg calibrate, and give them as --predictions.",
        )
    model = open_model(folder, device) if isinstance(folder, Path) else folder
    if not has_predictions:
        if model.source.files and not model.files.places:
            raise InputError(f"{folder} checks another model's outputs, and has no network.", "Add --predictions DIR.")
        model.thresholds(options)  # bad options are refused before any work
    return model


def _find_cases(model: Model, inputs: Sequence[Path], split: str | None, fill_gaps: bool) -> Cases:
    form = model.source.image_form()
    _, channels = form or (None, 1)
    if not (found := find_inputs(inputs, split, channels=channels, fill_gaps=fill_gaps or model.reading.fill_gaps)):
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}.", "Give files, folders or a manifest.")
    return [(name, replace(image, form=form)) for name, image in found]


def _collect(
    results: Generator[CaseRecord | Failure, None, None], cases: Cases, progress: Progress
) -> tuple[list[CaseRecord], list[Failure]]:
    """Show the progress while the results come in, and return them in the order of the cases."""
    report_progress = counting(progress, "Predicting")
    by_name = {}
    with closing(results):  # so that no thread writes after an interruption
        for result in results:
            by_name[result.case if isinstance(result, Failure) else result.name] = result
            report_progress(len(by_name), len(cases))
    ordered = [by_name[name] for name, _ in cases]
    records = [result for result in ordered if isinstance(result, CaseRecord)]
    for record in records:
        for note in record.notes:
            log.info("%s: %s", record.name, note)
    if reused := sum(record.reused for record in records):
        log.info("Kept %s from an earlier run.", count(reused, "case"))
    return records, [result for result in ordered if isinstance(result, Failure)]


def _with_batch_alarms(model: Model, given: list[CaseRecord], kept: list[CaseRecord], out: Path) -> list[CaseRecord]:
    """Note an alarm in the records of each batch that the assessor finds unlike its calibration cases.

    The `given` cases are one batch. The new ones among them are another, or those of earlier runs would hide them.
    An earlier alarm is lifted only when cases of its batch have changed, and enough are left to pass the test together.
    """

    def caution_for(batch: list[CaseRecord]) -> str | None:
        return model.batch_alarm([(record.row.novelty, record.agreement, record.row.fault) for record in batch])

    records, new = given + kept, [record for record in given if not record.reused]
    alarms = {record.name: record.batch_alarm for record in records}
    for alarm in {record.batch_alarm for record in new if record.batch_alarm}:
        batch = [record for record in records if record.batch_alarm == alarm]
        if len(batch) >= LEAST_BATCH and not caution_for(batch):
            alarms |= dict.fromkeys(record.name for record in batch)
    for batch in (given, new):
        if caution := caution_for(batch):
            alarm = BatchAlarm(batch[0].name, caution)
            alarms |= {record.name: alarms[record.name] or alarm for record in batch}
    for index, record in enumerate(records):
        if alarms[record.name] != record.batch_alarm:
            records[index] = save_case(out, replace(record, batch_alarm=alarms[record.name], reused=False))
    return records


def _other_cases(
    earlier: Iterable[CaseRecord], cases: Cases, out: Path, fingerprint: str
) -> tuple[list[CaseRecord], list[CaseRecord]]:
    """Return the folder's cases that this run was not given: those of this model and these options, and the rest."""
    names = {name for name, _ in cases}
    others = [record for record in earlier if record.name not in names and record.has_folder(out)]
    if unfinished := [record.name for record in others if not record.key]:
        log.warning("Not listed, because their last prediction did not finish: %s.", some(unfinished))
    if others := [record for record in others if record.key]:
        log.info("The list also holds %s from earlier runs.", count(len(others), "case"))
    if outdated := [record for record in others if record.fingerprint != fingerprint]:
        log.warning(
            "Listed for review, as predicted with another model, options or release: %s. Give their images again to "
            "bring them up to date.",
            some(record.name for record in outdated),
        )
    return [record for record in others if record.fingerprint == fingerprint], outdated


def _ranked(current: list[CaseRecord], outdated: list[CaseRecord], by_patch_score: bool) -> list[CaseRecord]:
    """Order the cases, the most in need of review first. The promises don't cover `outdated` ones, so they need it."""
    ranked = sorted(current, key=lambda record: (-record.urgency, record.name))
    if not by_patch_score:  # a shifted batch's cases may have the urgency of accepted ones
        ranked.sort(key=lambda record: record.is_accepted)
    flagged = sum(not record.is_accepted for record in ranked)
    outdated = [replace(record, row=replace(record.row, decision="review", reason=_OUTDATED)) for record in outdated]
    return [*ranked[:flagged], *outdated, *ranked[flagged:]]


def _files_of(manifest: Sequence[listing.Row]) -> list[Path]:
    masks = [row.mask.path for row in manifest if row.mask]
    return masks + [path for row in manifest if row.image for path in row.image.paths]


def _groups(records: Sequence[CaseRecord], manifest: Sequence[listing.Row]) -> dict[str, str]:
    """Return the patient or other group of each case that a manifest gives one."""
    spellings: dict[str, str] = {}  # "P01" and "p01" are one patient
    by_file = {  # a row may give one channel of its image
        (path, row.image.series): spellings.setdefault(listing.loosely(row.group), row.group)
        for row in manifest
        if row.image and row.group
        for path in absolute(row.image).paths
    }
    files = ((one.name, (path, one.image.series)) for one in records if one.image for path in one.image.paths)
    return {name: by_file[file] for name, file in files if file in by_file}


def _promise(thresholds: Thresholds) -> Promise | None:
    if thresholds.accept_from is None:
        return None
    return Promise(thresholds.measure, thresholds.dice_name, thresholds.min_dice, thresholds.max_poor)


def _lesion_classes(model: Model, thresholds: Thresholds) -> tuple[str, ...]:
    structures = model.source.structures
    return tuple(
        class_label(structure, label, len(structures) > 1)
        for structure in structures
        for label in thresholds.lesion_levels.get(structure.name, ())
    )
