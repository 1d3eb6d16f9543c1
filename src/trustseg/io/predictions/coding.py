"""What the numbers in a folder of another model's outputs mean. That is settled once, from all its files."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trustseg.errors import InputError
from trustseg.io.masks.segments import quoted
from trustseg.io.predictions.names import organ_key
from trustseg.io.predictions.output import ROUNDING, Contents

Labels = Mapping[str, Sequence[int]]  # a model's names, each with its value, or with a region's several
Table = dict[str, int]  # the class of each value, colour or channel. The key OTHERS stands for all that it lacks
Kind = Literal["labels", "probabilities", "logits"]

OTHERS = "*"
ANY_MARK: Table = {"0": 0, OTHERS: 1}
_LEAST_SCALE = 64  # whole numbers that stay below it are labels, not probabilities
_PRIMARY_COLOURS: Table = {"#ff0000": 0, "#00ff00": 1, "#0000ff": 2}  # a channel for each of three classes


@dataclass(frozen=True)
class Target:
    """The structure of the study that outputs are read as."""

    name: str
    classes: Sequence[str]
    values: Sequence[int]  # that stand for the classes in the masks that trustseg writes
    codebook: Table  # how the study's own masks are read
    names: Table  # the foreground class of each name that the study knows, by `organ_key`
    by_colour: bool = False
    other_structures: frozenset[str] = frozenset()  # the names of the study's other structures, by `organ_key`
    has_values: bool = False  # the study's label map says which values of a shared mask are this structure

    def naming_fix(self, index: int) -> str:
        """Say how to match a class with the organs that a model calls otherwise."""
        keys = [key for key in self.codebook if self.codebook[key] == index] or [self.classes[index]]
        start = f"{self.name}: " if self.other_structures and len(self.classes) == 2 else f"{self.classes[index]}="
        return f"add the model's names to the study's --labels, as in '{start}{'+'.join(keys)}+its_name'."


@dataclass(frozen=True)
class Coding:
    """How one model's outputs are read as one structure. A checker stores it."""

    model: int = 0  # which of the models that are judged together
    kind: Kind = "labels"
    integer_scale: int = 1  # the stored number that stands for a probability of 1
    float_scale: int = 1
    values: Table = field(default_factory=dict)  # of label maps
    channels: Table = field(default_factory=dict)  # of probabilities or logits, once their number is known
    names: Table = field(default_factory=dict)  # of segments, files and listed labels, by `organ_key`
    by_name: bool = False  # a file's own list of labels comes before `values` and `channels`
    by_colour: bool = False

    def described(self, classes: Sequence[str]) -> str:
        """Complete the sentence "The outputs were read as …"."""
        if self.kind == "labels":
            if self.by_name:
                return "masks, matched to the classes by name"
            return f"label maps, where {describe_table(self.values, classes)}"
        scale = max(self.integer_scale, self.float_scale)
        return self.kind + (f" from 0 to {scale:,}" if scale > 1 else "")


@dataclass
class Survey:
    """What all the outputs of one model hold for one structure."""

    place: str
    outputs: list[Contents] = field(default_factory=list)
    masks: list[Contents] = field(default_factory=list)  # that lie beside probabilities
    labels: dict[str, Sequence[int]] = field(default_factory=dict)  # from a dataset.json or the files' headers
    in_headers: dict[str, int] = field(default_factory=dict)  # the files' own labels, which a dataset.json overrules
    segments: set[str] = field(default_factory=set)  # the names of segments, and of files that hold one class
    named_by_file: bool = False  # the files carry the structure's name
    own_values: set[str] = field(default_factory=set)  # in those of such files that list no labels
    renumbered: bool = False  # the files' lists differ in a class's value, as those of two versions do


def class_of(key: str, table: Table) -> int | None:
    return table.get(key, table.get(OTHERS))


def describe_table(table: Table, classes: Sequence[str], most: int = 4) -> str:
    """Say which values stand for which class, as in "1 and 4 are 'core', 2 is 'edema'"."""
    parts: list[str] = []
    for index, name in enumerate(classes[1:], 1):
        if table.get(OTHERS) == index:
            parts.append(f"every {'other ' if parts else ''}value but the background's is '{name}'")
        elif keys := [key for key in table if table[key] == index]:
            shown = " and ".join(keys) if len(keys) <= most else f"{keys[0]} and {len(keys) - 1} more"
            parts.append(f"{shown} {'is' if len(keys) == 1 else 'are'} '{name}'")
    text = ", ".join(parts[:most]) + (", and so on" if len(parts) > most else "")
    return text + (", and other values are background" if table.get(OTHERS) == 0 else "")


def settle(survey: Survey, target: Target, remembered: Coding | None = None) -> list[Coding]:
    """Return the codings that can read a folder, the likeliest first. They differ only in their `values`.

    `remembered` is how a checker read the outputs that it was calibrated on. It holds unless most files contradict it.
    """
    coding = _kind(survey.outputs, target, remembered)
    names = _names(survey, target, remembered)
    coding = replace(coding, names=names, by_colour=target.by_colour, by_name=bool(survey.segments))
    masks = [*survey.masks, *(survey.outputs if coding.kind == "labels" else ())]
    present = frozenset().union(*(mask.values for mask in masks))
    marks = present.intersection(survey.own_values or present) - {"0"}
    only_mark = {"0": 0} | dict.fromkeys(marks, 1) if len(marks) == 1 and len(target.classes) == 2 else {}
    own = only_mark if survey.own_values else {}  # an organ's own file is not numbered like one of all organs
    if remembered:
        values = own if own and remembered.by_name else remembered.values
        coding = replace(coding, channels=remembered.channels, values=values)
    if survey.renumbered:
        return [replace(coding, values=own, by_name=True)]
    named = table_by_name(survey.labels, names)
    if (
        survey.labels
        and (named or not survey.named_by_file)
        and _names_decide(named, survey.labels, target, remembered)
    ):
        # New outputs may come without the dataset.json, so a checker learns the classes of the headers' names too.
        classes = {organ_key(name): (named or {}).get(str(value)) for name, value in survey.in_headers.items()}
        taken = {*map(organ_key, survey.labels), *target.other_structures}
        names = {name: index for name, index in classes.items() if index and name not in taken} | names
        return [replace(coding, values=own or named or {OTHERS: 0}, names=names, by_name=True)]
    if survey.segments:
        return [coding]
    if target.other_structures and not (target.has_values or survey.named_by_file):
        raise InputError(
            f"The outputs in {survey.place} don't say which structure they hold, so '{target.name}' can't be picked.",
            "Save a file for each structure, as <case>/<structure>.nii.gz, or give a pattern with {structure}.",
        )
    marked = [mask.values for mask in masks if mask.values - {"0"}]
    if coding.values and not _most(not fits(coding.values, each) for each in marked):
        return [coding]
    is_shared = bool(target.other_structures) and not survey.named_by_file
    is_binary = len(target.classes) == 2 and not is_shared
    tables = fitting_tables(present, target, is_shared)
    if is_binary and only_mark:
        is_white = "255" in present and "255" not in target.codebook
        tables = [only_mark, *tables] if survey.named_by_file or is_white else [*tables, only_mark]
    listed = {value for values in survey.labels.values() for value in values if value}
    if len(listed) > _count_values(target) and not (OTHERS in target.codebook or is_shared or _is_unnamed(target)):
        raise _name_error(survey.place, survey.labels, target)
    if not tables and coding.values:  # each file that doesn't fit is refused when it is read
        return [coding]
    if not tables:  # the unknown values number the objects of the one class, or organs that the study lacks
        usual = [
            table for table in fitting_tables((), target, is_shared) if _most(fits(table, each) for each in marked)
        ]
        tables = [ANY_MARK] if is_binary else []
        tables += [table | {OTHERS: 0} for table in (*usual, target.codebook)]
    return [replace(coding, values=table) for table in tables]


def fits(table: Table, present: Collection[str]) -> bool:
    return OTHERS in table or all(key in table for key in present)


def fitting_tables(present: Collection[str], target: Target, is_shared: bool = False) -> list[Table]:
    """Return the usual numberings that account for every value: the study's, trustseg's own, and those from 0 up.

    In a file that `is_shared` with other structures, only the study's order of values tells them apart.
    """
    numbers = sorted(int(key) for key in target.codebook if key.isdecimal())
    without_gaps = {str(rank): target.codebook[str(value)] for rank, value in enumerate(numbers)}
    written = {str(value): index for index, value in enumerate(target.values)}
    indices = {str(index): index for index in range(len(target.classes))}
    tables = [target.codebook, without_gaps] if is_shared else [target.codebook, written, indices, without_gaps]
    if len(target.classes) > 2:  # spread over the grey levels, so that a picture shows them
        step = 255 / (len(target.classes) - 1)
        levels = ((index, (int(step) * index, int(step * index), round(step * index))) for index in indices.values())
        tables.append({str(level): index for index, roundings in levels for level in roundings})
    if len(target.classes) == 3:
        tables.append(_PRIMARY_COLOURS)
    return [table for table in tables if fits(table, present)]


def channel_tables(count: int, target: Target, of_masks: Table | None = None) -> list[Table]:
    """Return the ways to read so many channels, the likeliest first: that `of_masks` which lie beside them."""
    keys = [str(channel) for channel in range(count)]
    tables = [{key: class_of(key, table) or 0 for key in keys} for table in fitting_tables(keys, target)]
    if count == len(target.classes):
        tables.insert(0, {key: int(key) for key in keys})
    if of_masks and fits(of_masks, keys):
        tables.insert(0, {key: class_of(key, of_masks) or 0 for key in keys})
    return [table for table in tables if len(set(table.values())) == len(target.classes)]


def table_by_name(labels: Labels, names: Table) -> Table | None:
    """Give each value of a model's labels the class of its name. None if no name matches, or two classes overlap."""
    pairs = {(value, names[organ_key(name)]) for name in labels if organ_key(name) in names for value in labels[name]}
    if not pairs or len(dict(pairs)) < len(pairs):
        return None
    return {str(value): index for value, index in sorted(pairs)} | {OTHERS: 0}


def _names_decide(named: Table | None, labels: Labels, target: Target, remembered: Coding | None) -> bool:
    """Whether to read by names, under which a class that has none is empty.

    Values serve instead where the model only spells some classes otherwise, or the study joins its labels.
    """
    if named is None:
        names_another = any(organ_key(name) in target.other_structures for name in labels)
        if target.other_structures and (not target.has_values or (names_another and _count_values(target) == 1)):
            return True
        return bool(remembered and remembered.by_name)
    values = {"0", *(str(value) for each in labels.values() for value in each)}
    if len(set(named.values())) == len(target.classes) or len(values) != len(target.classes):
        return True
    tables = fitting_tables(values, target)
    return not any(all(table.get(key) == named[key] for key in named.keys() - {OTHERS}) for table in tables)


def _names(survey: Survey, target: Target, remembered: Coding | None) -> Table:
    """Return the class of each name. A folder's only segment is a structure's only class, whatever it is called."""
    names = target.names | (remembered.names if remembered else {})
    found = {organ_key(name) for name in survey.segments} - {"background"}
    if others := target.codebook.get(OTHERS):
        return dict.fromkeys(found, others) | names
    if not found or found & names.keys() or (remembered and remembered.by_name):
        return names
    if survey.named_by_file or (len(found) == 1 and not target.other_structures):
        if len(target.classes) == 2:
            return names | dict.fromkeys(found, 1)
    elif target.other_structures:  # the model may know only the other structures
        return names
    raise _name_error(survey.place, sorted(survey.segments), target)


def _count_values(target: Target) -> int:
    """Count the values that the study's masks use for the structure."""
    return max(sum(index > 0 for index in target.codebook.values()), len(target.classes) - 1)


def _is_unnamed(target: Target) -> bool:
    return all(name == "foreground" or name.startswith("class ") for name in target.classes[1:])


def _name_error(place: str, names: Collection[str], target: Target) -> InputError:
    return InputError(
        f"The outputs in {place} have the labels {quoted(list(names))}, which don't match "
        f"{quoted(target.classes[1:])}.",
        f"Give the study's classes the model's names, as in --labels '{list(names)[-1]}={target.values[1]}'.",
    )


def _kind(outputs: Sequence[Contents], target: Target, remembered: Coding | None) -> Coding:
    """Tell labels, probabilities and logits apart. Most files decide, so a few broken ones change nothing."""
    marked = [each for each in outputs if each.high or each.low]
    graded = [each for each in marked if _is_graded(each, target)]
    if remembered and remembered.kind != "labels" and _still_holds(remembered, marked, graded):
        return remembered
    labels = [each for each in marked if not _is_graded(each, target) and each.values - {"0", "255", "65535"}]
    only_small_integers = all(each.values and each.low >= 0 and each.high < _LEAST_SCALE for each in marked)
    as_calibrated = remembered and remembered.kind == "labels" and len(graded) < len(labels)
    if as_calibrated or 10 * len(graded) <= len(labels) or only_small_integers or not graded:
        return Coding()
    floats = [each for each in graded if each.is_float]
    highest_float = max((each.high for each in floats), default=0)
    above_one = _most(each.high > 1 + ROUNDING for each in floats)
    if _most(each.low < -ROUNDING for each in graded) or (above_one and highest_float < 50):
        return Coding(kind="logits")
    highest = max((each.high for each in marked if not each.is_float), default=0)
    are_labels = highest < _LEAST_SCALE and len(floats) == len(graded)  # which must not pass for faint maps
    return Coding(
        kind="probabilities",
        integer_scale=1 if highest <= 1 or are_labels else _scale(highest),
        float_scale=_scale(highest_float) if above_one else 1,
    )


def _is_graded(contents: Contents, target: Target) -> bool:
    """Whether an output holds probabilities or logits. Two grey levels without a 0, such as 12 and 243, do."""
    indices = {str(index) for index in range(len(target.classes))}
    if contents.values and (contents.values <= target.codebook.keys() or contents.values <= indices):
        return False
    if contents.low < -1 or (len(contents.values) == 2 and 0 < contents.low < 128 < contents.high <= 255):
        return True
    could_be_nested_labels = 0 < len(contents.values) <= 4 and (len(target.classes) > 2 or OTHERS in target.codebook)
    return contents.graded and not could_be_nested_labels


def _still_holds(coding: Coding, marked: Sequence[Contents], graded: Sequence[Contents]) -> bool:
    """Whether new outputs can be the probabilities or logits that a checker knows, however faint or saturated."""
    if coding.kind == "logits":
        return not marked or _most(each.low < -ROUNDING or each.high > 1 + ROUNDING for each in graded)
    scales = [coding.float_scale if each.is_float else coding.integer_scale for each in marked]
    pairs = list(zip(marked, scales, strict=True))
    if marked and not _most(each.low >= -ROUNDING and each.high <= scale + ROUNDING for each, scale in pairs):
        return False
    if marked and max(scales) > 1 and max(each.high for each in marked) <= 1 + ROUNDING:
        return False
    masks = [each for each, scale in pairs if each.high == scale]  # a few may be saturated maps, but not many
    return bool(graded) or (len(masks) < 3 and all(each.is_float or scale > 1 for each, scale in pairs))


def _most(truths: Iterable[bool]) -> bool:
    counts = Counter(truths)
    return counts[True] > counts[False]


def _scale(highest: float) -> int:
    """Return the number that stands for certainty in a folder whose largest is `highest`."""
    if 95 <= highest <= 100:
        return 100
    return 255 if highest <= 256 else next((top for top in (1000, 10000) if 0.95 * top <= highest <= top), 65535)
