"""Reading the case, the organ and the model from the path of each file in a folder of outputs, or of a pattern."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.masks.exports import EXPORT_SUFFIXES
from trustseg.io.names import folded, stem
from trustseg.io.predictions.names import SIDES, Names, only
from trustseg.io.sniff import walk

_ENDINGS = (*IMAGE_ENDINGS, ".hdr", ".hdr.gz", *EXPORT_SUFFIXES)
_PROBABILITY = r"probabilit(?:y|ies)|probs?|softmax|logits"
CONTENT = rf"{_PROBABILITY}|masks?|segs?|(?:simple )?segmentations?|labels?|preds?|predictions?"
_FOLD = re.compile(r"fold_(\d+|all)")


@dataclass(frozen=True, slots=True)
class Found:
    """One file of outputs, and what its path says about it."""

    path: Path
    case: str
    structure: str | None  # the structure or class that its name gives, "" if none, and None for an unknown name
    member: tuple[str, ...]  # the folders that tell one model or fold from another
    probabilities: bool  # its name or its folder's says so


def in_folder(root: Path, cases: Names, structures: Names, images: Mapping[str, Path]) -> Iterator[Found]:
    """Yield the files under `root` that are named after a case, or lie in a case's folder."""
    for path in _files(root):
        *folders, name = (*path.relative_to(root).parts[:-1], stem(path))
        content = [each for each in (*folders, name) if _is(CONTENT, each)]
        if not cases[name] and (suffixed := re.fullmatch(rf"(.+)[-_.]({CONTENT})", name, re.IGNORECASE)):
            name, content = suffixed[1], [*content, suffixed[2]]
        in_case = next((depth for depth, folder in enumerate(folders) if cases[folder]), len(folders))
        if not cases[name] and not folders[in_case:]:
            continue  # another case's file
        unknown = not (cases[name] or name in content or structures[name])  # another organ, or aleatoric.tif
        parts = [each for each in (*folders, name) if each not in content or cases[each]]
        structure = next((structures[each] for each in reversed(parts) if structures[each]), {""})
        named = _cases_of([cases[each] for each in parts if cases[each]], folders, images)
        if len(named) > 1 and (unknown or (folders and named <= cases[name])):  # as another patient's p9/ct.nii.gz
            continue
        yield Found(
            path,
            only(named, path, "case"),
            None if unknown else only(structure, path, "structure"),
            tuple(each for each in folders[:in_case] if each not in content and not structures[each]),
            any(_is(_PROBABILITY, each) for each in content),
        )


def in_pattern(pattern: str, cases: Names, structures: Sequence[str]) -> Iterator[Found]:
    """Yield the files of a pattern with {case}, and maybe {structure} and *. A * among folders stands for models."""
    if "{structure}" in pattern and not structures:
        raise InputError(f"{pattern} has a {{structure}}, but there are no named structures.", "Write its name there.")
    pieces = re.split(r"(\{case\}|\{structure\}|\*+)", Path(pattern).as_posix())
    fields = {"{case}": "[^/]+", "{structure}": f"(?i:{'|'.join(_spellings(structures))})"}
    if re.search(r"\{case\}[^*/]*\{structure\}", pattern):  # the case must not swallow the sigmoid of sigmoid_colon
        fields["{case}"] += "?"
    expression = wildcard = ""
    for index, piece in enumerate(pieces):
        wildcard += "*" if index % 2 else glob.escape(piece)
        if index % 2 == 0:
            expression += re.escape(piece)
        elif piece not in fields:
            expression += f"(?P<member{index}>[^/]*)" if "/" in "".join(pieces[index:]) else "[^/]*"
        else:
            field = piece[1:-1]
            expression += f"(?P={field})" if piece in pieces[:index] else f"(?P<{field}>{fields[piece]})"
    if expression.endswith(r"\.[^/]*"):  # "{case}.*": the case must not swallow the .nii of .nii.gz
        expression = expression.removesuffix(r"\.[^/]*") + r"(?<!\.nii)(?<!\.seg)(?<!\.ome)\.[^/]*"
    named = Names.of_organs(structures)
    for path in map(Path, sorted(glob.glob(wildcard))):  # noqa: PTH207 (it may be absolute)
        found = re.fullmatch(expression, path.as_posix())
        if not (found and _is_prediction(path) and cases[found["case"]]):
            continue
        groups = found.groupdict()
        case = only(cases[groups.pop("case")], path, "case")
        structure = only(named[groups.pop("structure")], path, "structure") if "structure" in groups else ""
        member = tuple(each for each in groups.values() if not _is(CONTENT, each))
        yield Found(
            path, case, structure, member, any(_is(_PROBABILITY, each) for each in (stem(path), *groups.values()))
        )
        if path.suffix == ".npz" and not pattern.endswith("*"):  # the mask beside it settles its axis order
            for other in path.parent.glob(f"{glob.escape(path.stem)}.*"):
                if other != path and stem(other) == path.stem and _is_prediction(other):
                    yield Found(other, case, structure, member, probabilities=False)


def _spellings(organs: Sequence[str]) -> Iterator[str]:
    """Yield expressions for the organs' names, with their side in any place."""
    for words in (re.split("[-_ ]", name) for name in organs):
        side = [word for word in words if word.lower() in SIDES]
        rest = [word for word in words if word not in side]
        for order in (words, *([*rest[:at], *side, *rest[at:]] for at in range(len(rest) + 1) if side)):
            yield "[-_ ]?".join(map(re.escape, order))


def _is(expression: str, name: str) -> bool:
    return re.fullmatch(expression, name, re.IGNORECASE) is not None


def _is_prediction(path: Path) -> bool:
    return path.name.lower().endswith(_ENDINGS)


def _cases_of(named: list[set[str]], folders: list[str], images: Mapping[str, Path]) -> set[str]:
    """Return the cases that all names in a path allow. Images of one name are told apart by their folders."""
    cases = set.intersection(*named)
    if not cases:
        return set.union(*named)
    for depth, folder in enumerate(reversed(folders)):
        alike = {case for case in cases if folded(folder) == folded(_ancestor(images[case], depth))}
        if not alike:
            break
        cases = alike
    return cases


def _ancestor(path: Path, depth: int) -> str:
    return path.parents[depth].name if depth < len(path.parents) else ""


def _files(root: Path) -> list[Path]:
    """List the files that may be outputs, without the copies and pictures that nnU-Net and trustseg keep nearby."""
    listing = dict(walk(root))
    skipped: set[Path] = set()
    validations = [each for each in listing if each.name == "validation" and _FOLD.fullmatch(each.parent.name)]
    held_out = [each for each in validations if each.parent.name != "fold_all"]
    if validations and not held_out:
        raise InputError(
            f"{validations[0]} holds nnU-Net's outputs for cases that it was trained on, so they look too good.",
            "Give the numbered folds' outputs, or run nnUNetv2_predict on other cases.",
        )
    for folder, files in listing.items():
        if folder / "review.csv" in files:
            skipped |= {folder / "report", folder / "corrections"}
        if folder / "dataset.json" in files:
            skipped.add(folder / "postprocessed")
    folders = held_out or [each for each in listing if skipped.isdisjoint((each, *each.parents))]
    return [path for folder in folders for path in listing[folder] if _is_prediction(path)]
