"""The values in all masks of one structure, and what is suspect about them."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from trustseg.arrays import IGNORE
from trustseg.study.cases import Codebook, Structure
from trustseg.study.labels.contents import BACKGROUND, ListedMask, MaskContents, MasksByContents, numbers_objects
from trustseg.study.labels.values import distinct_shades, is_same_shade
from trustseg.study.listing.rows import natural
from trustseg.study.options import OTHERS, DataOptions, class_name, format_labels, is_colour, is_number, label_key
from trustseg.study.problems import Problem, Severity, count, every, some

WHITES = ("255", "65535")
_STRAY_SHARE = 0.005  # of the masks that are not empty
_STRAY_FROM = 50  # with fewer masks than this, no value is rare enough to call a stray
_FEW_SHARE = 0.1  # of the masks: so few differ from the rest, and don't set the rule
_FEW_FROM = 5  # masks


Classes = Mapping[str, Sequence[str]]  # one structure of a label map: the values of each class


@dataclass(frozen=True)
class LabelMapping:
    """How the masks listed under one name give one structure."""

    listed: str
    structure: Structure
    codebook: Codebook
    strays: tuple[str, ...] = ()  # undeclared values too rare to be a class, which the codebook ignores


class LabelCensus:
    """Counts the values in the masks that are listed under one structure's name, and reports the suspect ones."""

    def __init__(
        self,
        listed: str,
        masks: Mapping[str, MasksByContents],
        options: DataOptions,
        colours: bool,
        problems: list[Problem],
        literal: bool,
    ) -> None:
        found = masks[listed]
        self.listed = listed
        self.alone = len(masks) == 1  # no masks are listed under another name
        self.options = options
        self.ignored = [label_key(value) for value in options.ignore]
        self.names = {label_key(name): name for contents in reversed(found) for name in sorted(contents.names)}
        self.spellings = {name for contents in found for name in contents.names}
        self.overlaps = any(contents.overlaps for contents in found)
        self.by_colour = colours or _palettes_disagree(found)
        self.files: Counter[str] = Counter()  # how many masks hold each value
        self._label_map: dict[str, Classes] = {}  # the part of --labels that would read these masks as they are read
        self._problems = problems
        self._literal = literal  # a value that is never more than a few pixels is a class too
        self._found: MasksByContents = {}
        self._solid: Counter[str] = Counter()  # how many hold more than a speck of it
        self._sole: Counter[str] = Counter()  # how many outline nothing else
        self._erased: Counter[str] = Counter()  # by rater, how many the values to ignore leave without an outline
        for stored, where in found.items():
            contents = _in_colours(stored) if self.by_colour and stored.palette else stored
            marked = replace(contents, keys=contents.keys.difference(BACKGROUND, self.ignored))
            self._found.setdefault(marked, []).extend(where)
            self.files.update(dict.fromkeys(marked.keys, len(where)))
            self._solid.update(dict.fromkeys(marked.solid, len(where)))
            self._sole.update(dict.fromkeys(marked.outlines if len(marked.outlines) == 1 else (), len(where)))
            if contents.solid.intersection(self.ignored) and not marked.solid:
                self._erased += _by_rater(where)
        self._drawn_by = _by_rater(self._where(lambda contents: bool(contents.keys)))  # how many are not empty
        self._drawn = self._drawn_by.total()
        self._objects = numbers_objects(self._found)

    def usual_keys(self) -> list[str]:
        """Every foreground value but the strays. A named segment is drawn on purpose, however rare."""
        keys = [key for key in self.files if not self._is_speck(key)]
        usual = [key for key in keys if key in self.names or not self._is_rare(key)]
        return keys if not usual or self.is_binary(keys) else usual

    def class_keys(self, keys: Sequence[str]) -> list[str]:
        """Pick the values that are classes. The others, such as 255 beside small numbers, must be declared."""
        if self._objects:
            return [key for key in keys if not key.startswith("-")]
        unlabelled = [key for key in keys if key not in self.names and _looks_like_ignore(key, keys)]
        agreed = [key for key in unlabelled if key in WHITES and 2 * self._sole[key] > self._drawn]
        return agreed or [key for key in keys if key not in unlabelled]

    def is_binary(self, keys: Sequence[str]) -> bool:
        """Whether these values are one class: there is one, or they are 1 and 255 and hardly a mask has both."""
        if set(keys) != {"1", "255"}:
            return len(keys) <= 1
        both = sum(len(where) for contents, where in self._found.items() if set(keys) <= contents.solid)
        return not set(keys) <= self.names.keys() and both <= _FEW_SHARE * min(self._sole[key] for key in keys)

    def note_binary(self, keys: Sequence[str]) -> None:
        if len(keys) == 2:
            cause = (
                f"{self.listed}: {count(self.files['1'], 'mask')} with 0 and 1, and {self.files['255']:,} with 0 and "
                "255. Both are read as foreground."
            )
            self.report("note", "labels", cause)
            fix = f"Correct the mask, or make both foreground with --labels {self.labels_with({self.listed: keys})}."
            for contents, where in self._found.items():
                if set(keys) <= contents.keys:
                    severity: Severity = "error" if set(keys) <= contents.solid else "warning"
                    for mask in where:
                        cause = f"{mask.path} holds both 1 and 255{mask.position(*keys)}; other masks outline with one."
                        self.report(severity, "mixed labels", cause, fix, mask.case, mask.rater)
        elif keys and keys[0] != "1":
            cause = f"{self.listed}: the masks hold 0 and {keys[0]}; {keys[0]} is the foreground."
            self.report("note", "labels", cause)

    def example(self, test: Callable[[MaskContents], bool]) -> str:
        return str(self._where(test)[0].path)

    def report(
        self,
        severity: Severity,
        kind: str,
        cause: str,
        fix: str = "",
        case: str = "",
        rater: str = "",
        items: Iterable[object] = (),
    ) -> None:
        self._problems.append(Problem(severity, kind, cause, fix, case, rater, self.listed, every(items)))

    def labels_with(self, classes: Classes) -> str:
        """Write the study's whole --labels, with these classes for these masks."""
        name = next(reversed(self._label_map), "" if self.alone else self.listed)
        return self._whole_labels({name: classes})

    def join_objects(self) -> str:
        labels = self.labels_with({"background": ["0"], "object": [OTHERS]})
        return f"If the values number single objects, join them: --labels {labels}."

    def _whole_labels(self, structures: Mapping[str, Classes]) -> str:
        return format_labels({**(self.options.labels or {}), **self._label_map, **structures})

    def _present_classes(self) -> Classes:
        return next(reversed(self._label_map.values()))

    def _as_label_map(self, mappings: Sequence[LabelMapping], declared: bool) -> dict[str, Classes]:
        labels = self.options.labels or {}
        if declared and self.alone:
            return dict(labels)
        if declared:
            name = next((name for name in labels if label_key(name) == label_key(self.listed)), "")
            return {name or self.listed: labels[name]}
        label_map: dict[str, Classes] = {}
        for mapping in mappings:
            structure, classes = mapping.structure, mapping.codebook.classes
            values: dict[str, list[str]] = {name: [] for name in structure.classes}
            for key in sorted(self.files, key=natural):
                if classes.get(key, IGNORE) != IGNORE:
                    values[structure.classes[classes[key]]].append(self.names.get(key, key))
            name = "" if self.alone and len(mappings) == 1 else structure.name
            label_map[name] = {title: keys for title, keys in values.items() if keys}
        return label_map

    def check(self, mappings: Sequence[LabelMapping], declared: bool, for_model: bool) -> tuple[str, ...]:
        """Report whatever the codebooks can't read rightly. Make them ignore stray values, and return those."""
        codebooks = [mapping.codebook for mapping in mappings]
        undeclared = []
        self._label_map = self._as_label_map(mappings, declared)
        self._check_blur(all(codebook.snap for codebook in codebooks))
        for key in sorted(self.files, key=natural):
            lacking = [book for book in codebooks if book.class_of(key) is None]
            if lacking:
                undeclared.append(key)
                self._report_undeclared(key, declared, mappings[-1].structure if for_model else None)
            for codebook in lacking:
                codebook.classes[key] = IGNORE
        if not declared:
            self._check_inversion(codebooks[0])
            self._check_raters(codebooks[0])
        if not declared and not for_model:
            self._check_objects()
            self._check_odd_values(codebooks[0])
            self._check_background(codebooks[0])
        self._check_foreground(codebooks, for_model)
        # In other masks of a binary study, 1 or 255 may be the whole outline, so those are not ignored from now on.
        binary = all(set(codebook.classes.values()) <= {0, 1, IGNORE} for codebook in codebooks)
        return tuple(key for key in undeclared if self._is_stray(key) and not (binary and key in ("1", "255")))

    def _is_stray(self, key: str) -> bool:
        return self._is_rare(key) or self._is_speck(key)

    def _is_rare(self, key: str) -> bool:
        rare = self._drawn >= _STRAY_FROM and self.files[key] <= max(1, _STRAY_SHARE * self._drawn)
        return rare and not self._objects

    def _is_speck(self, key: str) -> bool:
        """Whether a value is never more than a few pixels, and in few masks or beside outlines that are all white."""
        if self._literal or self._solid[key] or not self._solid or self._objects:
            return False
        return self.files[key] <= max(2, _FEW_SHARE * self._drawn) or self._solid.keys() <= set(WHITES)

    def _is_few(self, masks: int) -> bool:
        return self._drawn >= _FEW_FROM and masks <= max(1, _FEW_SHARE * self._drawn)

    def _where(self, test: Callable[[MaskContents], bool]) -> list[ListedMask]:
        return [mask for contents, where in self._found.items() if test(contents) for mask in where]

    def _check_blur(self, snaps: bool) -> None:
        fix = "Save it with a whole number for each class. If it was resized, do that by nearest neighbour."
        if any(each.fractional and each.has_halfway for each in self._found) and not self._has_several_classes():
            fix = f"If it shows one class, add --threshold 0.5 to cut half-way. If not: {fix}"
        for mask in self._where(lambda contents: contents.fractional):
            cause = f"{mask.path} holds fractions, not labels."
            self.report("error", "blurred mask", cause, fix, mask.case, mask.rater)
        blurred = self._where(lambda contents: contents.blurred and not contents.fractional)
        if blurred and snaps:
            cause = f"In {count(len(blurred), 'blurred mask')}, each pixel goes to the nearest value in the label map."
            self.report("note", "labels", cause, items=(mask.path for mask in blurred))
        elif blurred:
            fix = self._blur_fix()
            for mask in blurred:
                cause = f"{mask.path} holds many shades, as after resizing, smoothing or saving as JPEG."
                self.report("error", "blurred mask", cause, fix, mask.case, mask.rater)

    def _has_several_classes(self) -> bool:
        """Whether a threshold would join or empty the classes of the masks that are not blurred."""
        return any(len(contents.solid) > 1 for contents in self._found)

    def _blur_fix(self) -> str:
        plateaus = Counter(
            key for contents, where in self._found.items() for key in sorted(contents.plateaus) * len(where)
        )
        shades = distinct_shades(key for key, _ in plateaus.most_common())
        if len(shades) <= 1 and any(each.has_halfway for each in self._found) and not self._has_several_classes():
            return "Add --threshold 0.5 to cut half-way."
        fix = "Save it again without smoothing or lossy compression."
        if not shades or self.names:
            return fix
        exact = [key for key in self.files if self._solid[key]]
        drawn = exact + [shade for shade in shades if not any(is_same_shade(shade, key) for key in exact)]
        labels = self.labels_with({class_name(key): [key] for key in sorted(drawn, key=natural)})
        return f"{fix} Or list the values that were drawn, and each pixel goes to the nearest: --labels {labels}."

    def _report_undeclared(self, key: str, declared: bool, of_model: Structure | None) -> None:
        shown, classes = self.names.get(key, key), self._present_classes()
        marks = [name for name in classes if name not in ("background", "ignore")]
        if of_model:
            name = list(classes or of_model.classes)[-1]
            labels = self.labels_with({**classes, name: [*classes.get(name, ()), shown]})
            keep = f"or give it to one of the model's classes, as in --labels {labels}"
        elif len(self._label_map) == len(marks) == 1 and not any(self.files[label_key(v)] for v in classes[marks[0]]):
            keep = f"if it is the class {marks[0]}, use --labels {self.labels_with({**classes, marks[0]: [shown]})}"
        elif self.alone and len(self._label_map) > 1:
            labels = self._whole_labels({class_name(shown): {class_name(shown): [shown]}})
            keep = f"to keep it as a structure, use --labels {labels}"
        else:
            keep = f"to keep it as a class, use --labels {self.labels_with({**classes, class_name(shown): [shown]})}"
        share = f"{self.files[key]:,} of {count(self._drawn, 'mask')}"
        fix = correct = f"Correct the mask; {keep}."
        if not self._can_ignore(key):
            fix = f"It is the only mark in {count(self._sole[key], 'mask')}, so it may be an outline. {correct}"
        elif declared or of_model or _looks_like_ignore(key, [key]):
            ignored = shlex.quote(",".join(map(str, [*self.options.ignore, shown])))
            fix = f"If it means 'no label', use --ignore {ignored}; {keep}."
        for mask in self._where(lambda contents: key in contents.keys):
            held = f"{mask.path} holds the undeclared value {shown}{mask.position(key)}"
            if self._is_stray(key):
                why = f"It is in only {share}" if self._solid[key] else f"It is only a few stray pixels, in {share}"
                cause = f"{held}. {why}, so it is ignored."
                self.report("warning", "undeclared label", cause, correct, mask.case, mask.rater)
            else:
                self.report("error", "undeclared label", f"{held}. It is in {share}.", fix, mask.case, mask.rater)

    def _can_ignore(self, key: str) -> bool:
        """Whether ignoring a value is safe. It is not if more than a few of a rater's masks mark nothing else."""
        alone = _by_rater(self._where(lambda contents: contents.outlines == {key}))
        holds = _by_rater(self._where(lambda contents: key in contents.keys))
        return key.startswith("-") or not any(alone[rater] > _FEW_SHARE * holds[rater] for rater in alone)

    def _check_objects(self) -> None:
        if self._objects:
            sure = self._objects == "surely"
            example = self.example(lambda contents: bool(contents.renumbered) if sure else contents.pieces)
            why = "raters give the same piece different values" if sure else "they run on like object numbers"
            cause = f"Each value of {self.listed} is one connected piece, and {why}, as in {example}."
            fix = f"{self.join_objects()} If they are classes, use --labels {self._whole_labels({})}."
            self.report("error" if sure else "warning", "object numbers", cause, fix)

    def _check_odd_values(self, codebook: Codebook) -> None:
        """Name the few masks that add a class to a binary study, or that hold none of the usual classes."""
        classes = {key: codebook.classes[key] for key in self.files if codebook.classes[key] != IGNORE}
        usual = {classes[key] for key in classes if not self._is_few(self.files[key])}
        if not usual or self._objects:
            return
        for contents, where in self._found.items():
            odd = sorted(key for key in contents.keys - self.names.keys() if classes.get(key) not in (None, *usual))
            if odd and (len(usual) == 1 or not any(classes.get(key) in usual for key in contents.keys)):
                agreed = some(sorted((key for key in classes if classes[key] in usual), key=natural))
                fix = "It is read as a class of its own. If it is none, correct the mask."
                if len(usual) == 1:
                    joined = self.labels_with({self.listed: self._spelt(classes)})
                    fix += f" If it is the outline too, use --labels {joined}."
                for mask in where:
                    held = f"{mask.path} holds the value {every(odd)}{mask.position(*odd)}"
                    cause = f"{held}, which few masks do; most hold {agreed}."
                    self.report("warning", "unusual label", cause, fix, mask.case, mask.rater)

    def _check_background(self, codebook: Codebook) -> None:
        """Warn of masks without a 0, whose background would be learnt and scored as a class."""

        def lacks(contents: MaskContents) -> bool:
            return contents.ground in contents.keys and not contents.inverted

        without_zero = self._where(lacks)
        by_rater = _by_rater(without_zero)
        habitual = {rater for rater in by_rater if by_rater[rater] >= (1 - _FEW_SHARE) * self._drawn_by[rater]}
        if without_zero and habitual == set(self._drawn_by):
            grounds = Counter(str(each.ground) for each, where in self._found.items() if lacks(each) for _ in where)
            ground = grounds.most_common(1)[0][0]
            others = sorted(self.files.keys() - {ground}, key=natural)
            cause = (
                f"{count(len(without_zero), 'mask')} of {self.listed} hold no 0, so every pixel counts as foreground."
            )
            labels = self.labels_with({"background": [ground]} | {class_name(key): [key] for key in others})
            fix = f"If {ground} is the background, use --labels {labels}. "
            fix += f"If there is none, use --labels {self._whole_labels({})}."
            fix = fix if others else "Check that these are masks."
            self.report("warning", "no background", cause, fix, items=(mask.path for mask in without_zero))
            return
        binary = set(codebook.classes.values()) <= {0, 1, IGNORE}
        for mask in without_zero:
            if mask.rater in habitual or (binary and self._is_few(len(without_zero))):
                cause = f"{mask.path} holds no 0, unlike other masks, so every pixel counts as foreground."
                fix = "If part of the image is background, save the mask with 0 there."
                self.report("warning", "no background", cause, fix, mask.case, mask.rater)

    def _check_inversion(self, codebook: Codebook) -> None:
        white_is_a_class = codebook.classes.get("255", IGNORE) != IGNORE
        kinds = [contents for contents in self._found if contents.inverted and contents.keys]
        kinds = [contents for contents in kinds if white_is_a_class or not contents.on_white]
        if not (inverted := [mask for contents in kinds for mask in self._found[contents]]):
            return
        by_rater = _by_rater(inverted)
        habitual = {rater for rater in by_rater if by_rater[rater] > self._drawn_by[rater] / 2}
        values = sorted(self.files, key=natural)
        as_read = {"background": ["0"], **self._present_classes()}
        fix = "Save the mask with 0 for the background."
        if habitual == set(self._drawn_by) and any(contents.on_white for contents in kinds):
            inks = [key for key in values if key != "255"]
            if any(contents.ground is None for contents in kinds):
                inks.append("0")
            labels = self.labels_with({"background": ["255"]} | {class_name(key): [key] for key in inks})
            fix = f"If white is the background, use --labels {labels}."
        elif habitual == set(self._drawn_by):
            fix = f"If 0 is the structure, use --labels {self.labels_with({'background': values, self.listed: ['0']})}."
        fix += f" If it is right as it is, say so with --labels {self.labels_with(as_read)}."
        for mask in inverted:
            cause = f"{mask.path} looks inverted: the foreground surrounds the background."
            severity: Severity = "error" if mask.rater in habitual else "warning"
            self.report(severity, "inverted mask", cause, fix, mask.case, mask.rater)

    def _check_raters(self, codebook: Codebook) -> None:
        """Warn of raters who share no class with any other, and so probably use other labels for the same things."""
        used: dict[str, set[str]] = {}
        for contents, where in self._found.items():
            for rater in {mask.rater for mask in where if contents.keys}:
                used.setdefault(rater, set()).update(contents.keys)
        classes = {rater: {codebook.classes.get(key) for key in keys} for rater, keys in used.items()}
        for rater, indices in classes.items():
            others = [theirs for other, theirs in classes.items() if other != rater]
            if others and not any(indices & theirs for theirs in others):
                cause = f"This rater uses {every(self._spelt(used[rater]))}; no other does."
                fix = self._join_fix(used.values())
                self.report("warning", "raters use different labels", cause, fix, rater=rater)

    def _join_fix(self, used: Iterable[set[str]]) -> str:
        """Advise a label map that pairs the raters' labels in order, where each rater has as many as the others."""
        sets = list(dict.fromkeys(tuple(self._spelt(keys)) for keys in used))
        if len({len(keys) for keys in sets}) > 1 or len(set().union(*sets)) < sum(map(len, sets)):
            return "If the raters mean the same things, save their masks with the same labels."
        labels = self.labels_with({class_name(keys[0]): keys for keys in zip(*sets, strict=True)})
        return f"If the raters mean the same, join their labels, and check the pairs: --labels {labels}."

    def _spelt(self, keys: Iterable[str]) -> list[str]:
        return [self.names.get(key, key) for key in sorted(keys, key=natural)]

    def _check_foreground(self, codebooks: Sequence[Codebook], for_model: bool) -> None:
        if not self._found or any(contents.blurred for contents in self._found):
            return
        fix = "If that value is the outline, leave it out of --ignore."
        if self._erased and not self._solid and self._drawn <= max(2, _FEW_SHARE * self._erased.total()):
            left = "more than a few stray pixels of" if self.files else "any"
            cause = f"No mask of {self.listed} has {left} foreground once {every(self.ignored)} is ignored."
            self.report("warning" if for_model else "error", "no foreground", cause, fix)
            return
        left_with = _by_rater(self._where(lambda contents: bool(contents.solid)))
        for rater, erased in self._erased.items():
            if erased >= _FEW_FROM and left_with[rater] <= max(2, _FEW_SHARE * erased):
                cause = (
                    f"{count(erased, 'mask')} of {self.listed} mark nothing but {every(self.ignored)}, which is "
                    f"ignored. That leaves {count(left_with[rater], 'mask')} of this rater with an outline."
                )
                self.report("warning", "outlines ignored", cause, fix, rater=rater)
        for codebook in codebooks:
            classes = {codebook.class_of(key) for key in [*self.files, "0"]}
            if classes <= {0, IGNORE, None} and not for_model:
                settings = [f"--{name}" for name in ("ignore", "labels", "threshold") if getattr(self.options, name)]
                which = " for one structure" if codebooks[1:] else ""
                what = f"the masks, and {' and '.join(settings)}" if settings else "that these are the masks"
                cause = f"No mask of {self.listed} has any foreground{which}."
                self.report("error", "no foreground", cause, f"Check {what}.")


def _by_rater(masks: Iterable[ListedMask]) -> Counter[str]:
    return Counter(mask.rater for mask in masks)


def _looks_like_ignore(key: str, keys: Sequence[str]) -> bool:
    """A negative value, or 255 or 65535 far above the class numbers: usually "no label", so it must be declared."""
    others = [int(other) for other in keys if is_number(other) and other != key]
    if key in WHITES:
        highest = min(max(50, 2 * len(others)), int(key) - 2)
        return len(others) == len(keys) - 1 and max(others, default=0) <= highest
    return is_number(key) and int(key) < 0


def _in_colours(contents: MaskContents) -> MaskContents:
    """The contents of a palette image, with each index replaced by its colour."""
    colours = dict(contents.palette)
    keys = frozenset(colours.values())
    specks = keys - {colours[key] for key in contents.solid}
    ground = None if "0" in keys else colours.get(contents.ground or "0")
    return replace(contents, keys=keys, specks=specks, ground=ground)


def _palettes_disagree(found: MasksByContents) -> bool:
    """Whether masks give one colour different indices, as palette optimisers do. Then only the colours count."""
    pairs = {pair for contents in found for pair in contents.palette}
    beside_colours = any(is_colour(key) for contents in found for key in contents.keys)
    colour_repeats = len({colour for _, colour in pairs}) < len(pairs)
    index_repeats = len({index for index, _ in pairs}) < len(pairs)
    return bool(pairs) and (beside_colours or (colour_repeats and index_repeats))
