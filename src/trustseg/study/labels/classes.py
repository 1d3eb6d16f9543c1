"""From the values found in a study's masks to its structures and classes, without guessing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trustseg.arrays import IGNORE
from trustseg.io.limits import MAX_CLASSES
from trustseg.study.cases import DEFAULT_STRUCTURE, Codebook, Structure
from trustseg.study.labels.census import LabelCensus, LabelMapping
from trustseg.study.labels.contents import BACKGROUND, MasksByContents
from trustseg.study.listing.rows import natural
from trustseg.study.options import (
    IGNORE_CLASS,
    OTHERS,
    DataOptions,
    class_name,
    format_labels,
    is_colour,
    is_number,
    label_key,
)
from trustseg.study.problems import Problem, every, some

_WHITE = "255"


def resolve(
    masks: Mapping[str, MasksByContents],
    options: DataOptions,
    wanted: Sequence[Structure] | None,
    problems: list[Problem],
    literal: bool,
) -> list[LabelMapping]:
    """Work out the structures, or map the masks to those that a model `wanted`."""
    labels = options.labels or {}
    colours = any(is_colour(label_key(value)) for classes in labels.values() for v in classes.values() for value in v)
    colours |= any(is_colour(name) for structure in wanted or () for name in structure.classes)
    mappings: list[LabelMapping] = []
    read: list[tuple[LabelCensus, list[Codebook]]] = []
    for listed in masks:
        census = LabelCensus(listed, masks, options, colours, problems, literal)
        declared = _declared(listed, census.alone, options)
        in_use = {key for each in declared for key, index in each.codebook.classes.items() if 0 < index < IGNORE}
        if both := [key for key in census.ignored if key in in_use]:
            cause = f"The value {every(both)} is a class in the label map, but is also to be ignored."
            census.report("error", "label map", cause, "Remove it from --labels or from --ignore.")
        mapped = (declared or _inferred(census)) if wanted is None else _matched(census, declared, wanted)
        mapped = [replace(mapping, codebook=_completed(mapping.codebook, census)) for mapping in mapped]
        if mapped:
            strays = census.check(mapped, bool(declared), wanted is not None)
            read.append((census, [mapping.codebook for mapping in mapped]))
            mappings += [replace(mapping, strays=strays) for mapping in mapped]
        for structure in (mapping.structure for mapping in mapped if len(mapping.structure.classes) > MAX_CLASSES):
            cause = f"{structure.name} has {len(structure.classes):,} classes; the limit is {MAX_CLASSES}."
            census.report("error", "too many classes", cause, census.join_objects())
    _report_segments(read)
    made = {label_key(mapping.structure.name) for mapping in mappings}
    if wanted is None and (unused := [name for name in labels if name and label_key(name) not in made]):
        cause = f"The label map has the structure {every(unused)}, but the masks are listed under {every(masks)}."
        problems.append(Problem("error", "label map", cause, "Use the same names in both."))
    return mappings


def _completed(codebook: Codebook, census: LabelCensus) -> Codebook:
    """Add what holds for all structures of these masks: the values to ignore, and how to read palettes."""
    classes = codebook.classes | dict.fromkeys(census.ignored, IGNORE)
    return replace(codebook, classes=classes, by_colour=census.by_colour)


def _declared(listed: str, alone: bool, options: DataOptions) -> list[LabelMapping]:
    """The label map's structures for these masks: the one of their name, the unnamed one, or all of them."""
    labels = options.labels or {}
    named = next((name for name in labels if label_key(name) == label_key(listed)), None)
    chosen = {} if named is None else {listed: labels[named]}
    if alone and (listed == DEFAULT_STRUCTURE or not chosen):
        chosen = {name or listed: classes for name, classes in labels.items()}
    elif not chosen and "" in labels:
        chosen = {listed: labels[""]}
    mappings = [_from_map(listed, name, classes, options) for name, classes in chosen.items()]
    # A value that only another structure of the same file uses is background in this one.
    shared = {key: 0 for mapping in mappings for key in mapping.codebook.classes}
    return [
        replace(mapping, codebook=replace(mapping.codebook, classes=shared | mapping.codebook.classes))
        if mapping.codebook.others is None
        else mapping
        for mapping in mappings
    ]


def _from_map(listed: str, name: str, declared: Mapping[str, Sequence[str]], options: DataOptions) -> LabelMapping:
    keys = {title: [label_key(value) for value in values] for title, values in declared.items()}
    if options.threshold is not None:  # thresholded masks hold 0 and 1
        keys = {title: [*class_keys, "1"] if _WHITE in class_keys else class_keys for title, class_keys in keys.items()}
    ignored = [key for title in list(keys) if label_key(title) == IGNORE_CLASS for key in keys.pop(title)]
    taken = {key for class_keys in [*keys.values(), ignored] for key in class_keys}
    first = _first_class(keys, ignored)
    ground = keys.pop(first, [_WHITE] if "0" in taken else ["0"])
    ordered = {first: ground} | keys
    classes = {key: index for index, class_keys in enumerate(ordered.values()) for key in class_keys}
    classes |= dict.fromkeys(ignored, IGNORE)
    others = classes.pop(OTHERS, None)
    if others is None or others == IGNORE:
        classes.setdefault("0", 0)
    values = [
        int(class_keys[0]) if len(class_keys) == 1 and class_keys[0].isdecimal() else -1
        for class_keys in ordered.values()
    ]
    if min(values) < 0 or values[0] != 0:
        values = list(range(len(ordered)))
    structure = Structure(name, tuple(ordered), tuple(values))
    return LabelMapping(listed, structure, Codebook(classes, others, snap=others is None))


def _first_class(keys: Mapping[str, Sequence[str]], ignored: Sequence[str]) -> str:
    """Class 0: the one called background, else the one that holds 0, else the first if 0 is ignored, else a new one."""
    named = [title for title in keys if label_key(title) in BACKGROUND]
    with_zero = [title for title, class_keys in keys.items() if len(keys) > 1 and "0" in (*class_keys, *ignored)]
    return [*named, *with_zero, "background"][0]


def _inferred(census: LabelCensus) -> list[LabelMapping]:
    listed = census.listed
    keys = sorted(census.usual_keys(), key=natural)
    if label_key(listed) in census.names and not census.alone:
        return [_segment(Structure(listed, ("background", listed), (0, 1)), label_key(listed), census)]
    segments = [key for key in keys if key in census.names]
    if all(map(is_number, segments)):  # such names stand for the values of plain masks
        segments = []
    if census.overlaps and keys:
        cause = f"Segments overlap in {census.example(lambda contents: contents.overlaps)}, so each is a structure."
        census.report("note", "labels", cause, "To make some of them classes of one structure, use --labels.")
        prefix = "" if census.alone else f"{listed} "
        names = {key: census.names[key] for key in keys if key in census.names}
        return [
            _segment(Structure(prefix + name, ("background", name), (0, 1)), key, census) for key, name in names.items()
        ]
    if not segments and not census.is_binary(keys):
        keys = census.class_keys(keys)
    plain = [key for key in keys if key not in segments]
    if len(segments) <= 1 and census.is_binary(plain):
        title = census.names[segments[0]] if segments else listed
        value = 1 if segments or not plain or not plain[0].isdecimal() else int(plain[0])
        census.note_binary(plain)
        if segments and plain:
            cause = f"The segment '{title}' and the value {some(plain)} of unnamed masks are taken to be the same."
            census.report("note", "labels", cause, "If they are not, list both in --labels.")
        classes = dict.fromkeys(BACKGROUND, 0) | dict.fromkeys(keys, 1)
        return [LabelMapping(listed, Structure(listed, ("background", title), (0, value)), Codebook(classes))]
    keys = segments or keys
    titles = ["background", *(census.names.get(key) or class_name(key) for key in keys)]
    values = [0, *map(int, keys)] if all(key.isdecimal() for key in keys) else range(len(keys) + 1)
    cause = f"{listed} has {len(titles)} classes: {some(titles, 8)}."
    census.report("note", "labels", cause, "" if segments else "Name or join them with --labels.", items=titles)
    classes = dict.fromkeys(BACKGROUND, 0) | {key: index for index, key in enumerate(keys, 1)}
    return [LabelMapping(listed, Structure(listed, tuple(titles), tuple(values)), Codebook(classes))]


def _segment(structure: Structure, key: str, census: LabelCensus) -> LabelMapping:
    """One named segment against everything else."""
    return LabelMapping(census.listed, structure, Codebook(dict.fromkeys([*BACKGROUND, *census.names], 0) | {key: 1}))


def _matched(census: LabelCensus, declared: list[LabelMapping], wanted: Sequence[Structure]) -> list[LabelMapping]:
    """Read the masks as a model's structures, whichever of their classes occur here."""
    listed, alone = census.listed, census.alone
    by_name = {label_key(mapping.structure.name): mapping for mapping in declared}
    mappings = []
    for structure in wanted:
        name = label_key(structure.name)
        segment = label_key(structure.classes[1])
        sole = alone and len(wanted) == 1 and DEFAULT_STRUCTURE in (listed, structure.name)
        source = by_name.get(name) or (declared[0] if sole and len(declared) == 1 else None)
        if source:
            mappings.append(LabelMapping(listed, structure, _renumbered(source, structure, census)))
        elif name == label_key(listed) and not alone and name in census.names:
            mappings.append(_segment(structure, name, census))
        elif sole or name == label_key(listed):
            mappings.append(LabelMapping(listed, structure, _model_values(structure, census)))
        elif census.names and (name == f"{label_key(listed)} {segment}" or (alone and name == segment)):
            mappings.append(_segment(structure, segment, census))
    if not mappings:
        cause = f"The masks of {listed} match none of the model's structures: {every(s.name for s in wanted)}."
        fix = "Name the structure of each mask as the model does, in a structure column or with --labels."
        census.report("error" if alone else "warning", "unknown structure", cause, fix)
    return mappings


def _renumbered(source: LabelMapping, structure: Structure, census: LabelCensus) -> Codebook:
    """Number a label map's classes as the model does: by name, or else by the value that stands for them."""
    names = {label_key(name): index for index, name in enumerate(structure.classes)}
    values = {value: index for index, value in enumerate(structure.values)}
    declared = source.structure
    indices = {0: 0}
    for index, (name, value) in enumerate(zip(declared.classes[1:], declared.values[1:], strict=True), 1):
        if label_key(name) in names:
            indices[index] = names[label_key(name)]
        elif len(declared.classes) == len(structure.classes) == 2:
            indices[index] = 1
        elif class_name(str(value)) in names and source.codebook.classes.get(str(value)) == index:
            indices[index] = values[value]
        else:
            indices[index] = IGNORE
            cause = f"The model has no class '{name}'; its classes are {every(structure.classes)}."
            census.report("error", "label map", cause, "Use the model's names, or list the value under ignore.")
    return source.codebook.renumbered(indices)


def _model_values(structure: Structure, census: LabelCensus) -> Codebook:
    """The values that the model writes, and its class names. For two classes, 1 and 255 both serve."""
    classes = dict.fromkeys(BACKGROUND, 0)
    classes |= {str(value): index for index, value in enumerate(structure.values)}
    classes |= {label_key(name): index for index, name in enumerate(structure.classes)}
    classes |= {name.removeprefix("class "): index for index, name in enumerate(structure.classes)}
    keys = sorted(census.usual_keys())
    unknown = [key for key in keys if key not in classes or key in ("1", _WHITE)]
    if len(structure.classes) == 2 and census.is_binary(unknown):
        generic = structure.classes[1] == structure.name and len(keys) == 1
        classes |= {key: 1 for key in keys if key in ("1", _WHITE) or (generic and not is_number(key))}
    return Codebook(classes)


def _report_segments(read: Sequence[tuple[LabelCensus, Sequence[Codebook]]]) -> None:
    """Say which named segments were merged or left out. `read` pairs each name's masks with their codebooks."""
    kept = {
        key
        for census, codebooks in read
        for key in census.names
        if any(book.class_of(key) not in (0, None) for book in codebooks)
    }
    for census, codebooks in read:
        for key, name in census.names.items():
            spellings = sorted(other for other in census.spellings if label_key(other) == key)
            if len(spellings) > 1:
                cause = f"The segments {some(map(repr, spellings))} are taken to be the same."
                census.report("note", "spelling", cause, "If they are not, give them different names.")
            if key in kept or key in BACKGROUND:
                continue
            kept.add(key)
            if census.files[key]:
                cause = f"The segment '{name}' is in no structure, so it counts as background."
                fix = "To keep it, list it as a structure or in --labels."
                census.report("note" if census.options.labels else "warning", "unused segment", cause, fix)
            else:
                cause = f"The segment '{name}' is empty in every mask, so it is no class."
                census.report("note", "unused segment", cause)
        for book in codebooks:
            drawn = [key for key in census.names if census.files[key] and book.class_of(key) not in (0, IGNORE)]
            if census.overlaps and len({book.class_of(key) for key in drawn}) > 1:
                cause = f"Where segments of {census.listed} overlap, the class listed later wins."
                labels = format_labels({name: {name: [name]} for name in sorted(census.names[key] for key in drawn)})
                fix = f"To keep each whole, make them structures: --labels {labels}." if census.alone else ""
                census.report("note", "labels", cause, fix)
