"""Another model's outputs for a set of images: which files they are, and how they are read."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.held import Held, HeldImage
from trustseg.io.masks.segments import quoted
from trustseg.io.predictions.coding import OTHERS, Coding, Survey, Table, Target, settle
from trustseg.io.predictions.match import CaseFiles, Member, match_predictions
from trustseg.io.predictions.names import organ_key
from trustseg.io.predictions.nnunet import read_labels
from trustseg.io.predictions.output import Output, OutputCache, Segments
from trustseg.io.predictions.placement import RESAMPLED
from trustseg.io.predictions.read import OutputParser, Predicted, labels_of, own_files
from trustseg.study.cases import Codebook, Structure
from trustseg.study.options import DataOptions, is_colour, is_number, label_key

log = logging.getLogger(__name__)

Codings = Mapping[str, tuple[Coding, ...]]  # for each structure, that of each model
Opener = Callable[[Path], Output | Segments]
_Key = tuple[tuple[Path, ...], str | None] | Held

_MOST_VALUES = 2**28  # voxels times classes of one scan. It is fixed, so that every machine gives the same results
_FEW_CLASSES = 4  # whose probabilities are held at any size, since their cost follows the voxels
_AS_MASKS = (
    "The probabilities are judged as masks: the one saved beside them, or else their most probable classes. That is "
    "so for a checker of masks, for a second opinion, and where a scan is too large to hold a map for each class."
)


def targets_of(
    structures: Sequence[Structure], options: DataOptions, codebooks: Mapping[str, Codebook] | None = None
) -> dict[str, Target]:
    """Describe each structure as the study's `codebooks` read it, or without a study as its label map does."""
    labels = {label_key(name): classes for name, classes in (options.labels or {}).items()}
    targets = {}
    for structure in structures:
        declared = labels.get(label_key(structure.name))
        codebook = (codebooks or {}).get(structure.name)
        if codebook:
            table = codebook.classes | ({} if codebook.others is None else {OTHERS: codebook.others})
        else:
            table = _declared_table(structure, declared or labels.get("", {}), options)
        table = {key: 0 if index == IGNORE else index for key, index in table.items()}
        names = {key: index for key, index in table.items() if index and not _is_value(key)}
        names |= {name: index for index, name in enumerate(structure.classes) if index}
        if len(structure.classes) == 2:
            names[structure.name] = 1
        targets[structure.name] = Target(
            structure.name,
            structure.classes,
            structure.values,
            {key: index for key, index in table.items() if _is_value(key)},
            {organ_key(name): index for name, index in names.items()},
            by_colour=codebook.by_colour if codebook else any(map(is_colour, table)),
            other_structures=frozenset(organ_key(other.name) for other in structures if other is not structure),
            has_values=any(_is_value(label_key(key)) for keys in (declared or {}).values() for key in keys),
        )
    return targets


def _is_value(key: str) -> bool:
    return key == OTHERS or is_number(key) or is_colour(key)


def _declared_table(structure: Structure, declared: Mapping[str, Sequence[str]], options: DataOptions) -> Table:
    """Return the class of each value and name in a label map. Those of the other structures are background."""
    classes = {label_key(name): index for index, name in enumerate(structure.classes)}
    table = {label_key(key): classes.get(label_key(name), 0) for name, keys in declared.items() for key in keys}
    table = table or {str(value): index for index, value in enumerate(structure.values)}
    others = [key for own in (options.labels or {}).values() for keys in own.values() for key in keys if key != OTHERS]
    return dict.fromkeys(map(label_key, (0, *others, *options.ignore)), 0) | table


@dataclass(frozen=True)
class PredictionFiles:
    """The files that hold each image's masks or probabilities. They can be read once `codings` are settled."""

    places: tuple[str, ...] = ()
    targets: Mapping[str, Target] = field(default_factory=dict)  # by structure
    files: Mapping[_Key, CaseFiles] = field(default_factory=dict)
    codings: Codings = field(default_factory=dict)
    ndim: int | None = None  # of the images, where their files leave it open
    as_masks: bool = False  # read each model's mask alone, also where there are probabilities
    _cache: OutputCache = field(default_factory=OutputCache, compare=False, repr=False)
    _unreadable: dict[Path, InputError] = field(default_factory=dict, compare=False, repr=False)
    _said: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def matched(
        cls, places: Sequence[str | Path], cases: Sequence[tuple[str, ImageRef]], targets: Mapping[str, Target]
    ) -> Self:
        organs = {key: key for target in targets.values() for key in target.names}
        organs |= {organ_key(name): name for target in targets.values() for name in target.classes[1:]}
        organs |= {organ_key(name): name for name in targets}
        found = match_predictions(places, cases, list(organs.values()))
        files = {_key(image): found[name] for name, image in cases if name in found}
        ndim = next((image.form[0] for _, image in cases if image.form), None)
        return cls(tuple(map(str, places)), targets, files, ndim=ndim)

    @property
    def models(self) -> int:
        """How many models' outputs are judged together."""
        return max(map(len, self.codings.values()), default=0)

    def has(self, image: ImageRef) -> bool:
        return _key(image) in self.files

    def paths(self, image: ImageRef | None = None) -> list[Path]:
        """List the files of one image, or of all."""
        return [path for member in self._members(image) for path in (member.file, member.mask, member.labels) if path]

    def roles(self, image: ImageRef) -> list[tuple[str, int]]:
        """List the organ and the model that each of an image's outputs stands for."""
        return [
            (organ, member.model) for organ, members in self.files.get(_key(image), {}).items() for member in members
        ]

    def is_too_large(self, voxels: int) -> bool:
        """Whether a scan is too large to hold a map for each class of the study, or for each label of the model."""
        listed = (len(read_labels(file)) for file in {member.labels for member in self._members()})
        classes = max([1 + sum(len(target.classes) - 1 for target in self.targets.values()), *listed])
        return classes > _FEW_CLASSES and voxels * classes > _MOST_VALUES

    def possible_codings(self, images: Sequence[ImageRef], remembered: Codings) -> dict[str, list[list[Coding]]]:
        """Look at all outputs of these images. Return each structure's and model's codings, the likeliest first."""
        surveys: dict[str, dict[int, Survey]] = {name: {} for name in self.targets}
        for files, opener in self._surveyed(images):
            for name, target in self.targets.items():
                for model, members in _by_model(files, target).items():
                    survey = surveys[name].setdefault(model, Survey(self.place_of(model)))
                    for organ, member in members.items():
                        try:
                            self._add_to_survey(survey, organ, member, opener, target)
                        except InputError as error:  # its case fails when it is read
                            self._unreadable[member.file] = error
        possible: dict[str, list[list[Coding]]] = {}
        models = {member.model for member in self._members()}
        missing: dict[str, list[tuple[Target, int]]] = {}  # by place: the classes that no output is named after
        for name, target in self.targets.items():
            earlier, possible[name] = remembered.get(name, ()), []
            # A model that outlined the structure in calibration keeps its vote where it finds none in a whole batch.
            silent = [coding.model for coding in earlier if coding.model in models - surveys[name].keys()]
            for model in silent[: max(len(earlier) - len(surveys[name]), 0)] or ([] if surveys[name] else [0]):
                surveys[name][model] = Survey(self.place_of(model), named_by_file=True)
            for number, (model, survey) in enumerate(sorted(surveys[name].items())):
                codings = settle(survey, target, earlier[min(number, len(earlier) - 1)] if earlier else None)
                possible[name].append([replace(coding, model=model) for coding in codings])
                for index in self._missing_classes(survey, target, codings[0]):
                    missing.setdefault(survey.place, []).append((target, index))
        for place, classes in missing.items():
            names, (target, index) = quoted([one.classes[at] for one, at in classes]), classes[0]
            cause = f"No output of {place} is named {names}, so that counts as empty."
            log.warning("%s If it is called otherwise, %s", cause, target.naming_fix(index))
        return possible

    def check_readable(self, images: Iterable[ImageRef]) -> None:
        """Raise the error of any output of these images that `possible_codings` could not open."""
        if damaged := [path for image in images for path in self.paths(image) if path in self._unreadable]:
            raise self._unreadable[damaged[0]]

    def settled(self, remembered: Codings) -> Self:
        """Return a copy that reads the outputs in the likeliest way, for when there are no raters to check it by."""
        possible = self.possible_codings((), remembered)
        return replace(self, codings={name: tuple(each[0] for each in models) for name, models in possible.items()})

    def log_codings(self) -> None:
        """Say once how each model's outputs are read."""
        codings = [(name, coding) for name, of_models in self.codings.items() for coding in of_models]
        for model in sorted({coding.model for _, coding in codings}):
            ways = {each.described(self.targets[name].classes): name for name, each in codings if each.model == model}
            text = "; ".join(f"{way} (for {name})" if len(ways) > 1 else way for way, name in list(ways.items())[:4])
            log.info(
                "The outputs of %s are read as %s.",
                self.place_of(model),
                text + ("; and so on" if len(ways) > 4 else ""),
            )
        is_graded = any(coding.kind != "labels" for _, coding in codings)
        if self.as_masks and (is_graded or any(member.mask for member in self._members())):
            log.info(_AS_MASKS)

    def place_of(self, model: int) -> str:
        if len(self.places) == 1 and model:
            return f"model {model + 1} in {self.places[0]}"
        return self.places[min(model, len(self.places) - 1)]

    def parsers(self, image: Image, notes: list[str]) -> Iterator[tuple[OutputParser, dict[str, Member]]]:
        """Yield a parser and its files for each structure and model."""
        files, opener = self._outputs_of(image)
        for name, target in self.targets.items():
            by_model = _by_model(files, target)
            for coding in self.codings[name]:
                yield OutputParser(image, target, coding, opener, notes, self.as_masks), by_model.get(coding.model, {})

    def read(self, image: Image, notes: list[str]) -> Iterator[tuple[str, list[Predicted]]]:
        """Yield one structure at a time, with each model's prediction of it. Then add to `notes` what was assumed."""
        assumed: list[str] = []
        for name, parsers in itertools.groupby(self.parsers(image, assumed), lambda pair: pair[0].target.name):
            yield name, [parser.read(files) for parser, files in parsers]
        if RESAMPLED in assumed and RESAMPLED not in self._said:
            self._said.add(RESAMPLED)
            log.info(RESAMPLED)
        notes.extend(note for note in dict.fromkeys(assumed) if note != RESAMPLED)

    def _members(self, image: ImageRef | None = None) -> list[Member]:
        cases = self.files.values() if image is None else [self.files.get(_key(image), {})]
        return [member for case in cases for members in case.values() for member in members]

    def _outputs_of(self, image: Image) -> tuple[CaseFiles, Opener]:
        if not self.places:
            raise InputError(
                "This model checks another model's outputs, and has no network of its own.",
                "Give those outputs to trustseg predict or evaluate with --predictions. If that model is a Python "
                "function, open this one with trustseg.load(folder, function=...).",
            )
        if image.source is None or not self.has(image.source):
            raise InputError(
                f"{', '.join(self.places)} holds no prediction for {image.source or 'the array'}.",
                "Name its file after the image or the case.",
            )
        return self.files[_key(image.source)], self._opener()

    def _surveyed(self, images: Sequence[ImageRef]) -> Iterable[tuple[CaseFiles, Opener]]:
        """All files count, also those of other cases than `images`."""
        return ((files, self._opener()) for files in self.files.values())

    def _opener(self) -> Opener:
        """A file that holds several structures is decoded once for them all."""
        return lru_cache(maxsize=2)(lambda path: self._cache.read(path, self.ndim))

    def _add_to_survey(self, survey: Survey, organ: str, member: Member, opener: Opener, target: Target) -> None:
        is_one_class = organ not in ("", target.name)
        reads_mask_alone = member.lacks_probabilities or (self.as_masks and not is_one_class)
        mask_alone = member.mask if reads_mask_alone else None
        survey.named_by_file |= organ == target.name
        if is_one_class:
            survey.segments.add(organ)
        output = opener(mask_alone or member.file)
        if isinstance(output, Segments):
            survey.segments.update(() if is_one_class else output.names)
            return
        labels = {} if is_one_class else labels_of(member, output)
        known = (name for name in labels.keys() & survey.labels.keys() if organ_key(name) in target.names)
        survey.renumbered |= any(labels[name] != survey.labels[name] for name in known)
        survey.labels.update(labels)
        survey.in_headers.update((name, value) for value, name in output.names.items() if not is_one_class)
        if not mask_alone:
            survey.outputs.append(output.contents(target.by_colour))
            survey.own_values.update(survey.outputs[-1].values if organ == target.name and not labels else ())
        if member.mask and isinstance(mask := opener(member.mask), Output):
            survey.masks.append(mask.contents(target.by_colour))

    def _missing_classes(self, survey: Survey, target: Target, coding: Coding) -> list[int]:
        named = {coding.names.get(organ_key(name)) for name in (*survey.segments, *survey.labels)}
        has_none = self.files and not (survey.outputs or survey.masks or survey.segments)
        return [index for index in range(1, len(target.classes)) if index not in named and (coding.by_name or has_none)]


def _key(image: ImageRef) -> _Key:
    return image.held if isinstance(image, HeldImage) else (image.paths, image.series)


def _by_model(files: CaseFiles, target: Target) -> dict[int, dict[str, Member]]:
    """Return one case's files of a structure, for each model that has any."""
    models: dict[int, dict[str, Member]] = {}
    for name, members in files.items():
        for member in members:
            models.setdefault(member.model, {})[name] = member
    return {model: own for model, members in models.items() if (own := own_files(members, target))}
