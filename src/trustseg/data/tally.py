"""The values in all masks of one structure, and what is suspect about them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from trustseg.data.listing import natural
from trustseg.data.options import DataOptions, is_colour, label_key
from trustseg.data.problems import Problem, Severity, count, some
from trustseg.data.study import IGNORE, Codebook, Rating
from trustseg.data.survey import Contents, Found
from trustseg.data.values import THRESHOLD_FIX

BACKGROUND = ("0", "background", "_background_")
_STRAY_SHARE = 0.005  # of the masks that are not empty
_STRAY_FROM = 50  # with fewer masks than this, no value is rare enough to call a slip


class Tally:
    def __init__(self, listed: str, found: Found, options: DataOptions, colours: bool, problems: list[Problem]) -> None:
        self.listed = listed
        self.ignored = [label_key(value) for value in options.ignore]
        self.names = {label_key(name): name for contents in reversed(found) for name in sorted(contents.names)}
        self.overlaps = any(contents.overlaps for contents in found)
        self.by_colour = colours or _palettes_disagree(found)
        self._options = options
        self._problems = problems
        self._found: Found = {}
        self._files: Counter[str] = Counter()  # how many masks hold each value
        self._drawn = 0  # how many masks are not empty
        for contents, where in found.items():
            keys = {colour for _, colour in contents.palette} if self.by_colour and contents.palette else contents.keys
            drawn = frozenset(keys).difference(BACKGROUND, self.ignored)
            self._found.setdefault(replace(contents, keys=drawn), []).extend(where)
            self._files.update(dict.fromkeys(drawn, len(where)))
            self._drawn += len(where) if drawn else 0

    def usual_keys(self) -> list[str]:
        """Every foreground value but the strays. A named segment is drawn on purpose, however rare."""
        usual = [key for key in self._files if key in self.names or not self._is_rare(key)]
        return list(self._files) if not usual or self.is_binary(list(self._files)) else usual

    def is_binary(self, keys: Sequence[str]) -> bool:
        """Whether these values are one class: there is one, or they are 1 and 255 and no mask holds both."""
        both = {"1", "255"}
        return len(keys) <= 1 or (set(keys) == both and not any(both <= contents.keys for contents in self._found))

    def note_binary(self, keys: Sequence[str]) -> None:
        if len(keys) == 2:
            cause = (
                f"{self.listed}: {count(self._files['1'], 'mask')} with 0 and 1, and {self._files['255']:,} with 0 and "
                "255. Both are read as foreground."
            )
            self.report("note", "labels", cause, "If 255 means 'no label', add --ignore 255.")
        elif keys and keys[0] != "1":
            self.report(
                "note", "labels", f"{self.listed}: the masks hold 0 and {keys[0]}; {keys[0]} is the foreground."
            )

    def example(self, test: Callable[[Contents], bool]) -> str:
        return str(next(self._where(test))[1].mask.path)

    def report(self, severity: Severity, kind: str, cause: str, fix: str = "", case: str = "", rater: str = "") -> None:
        self._problems.append(Problem(severity, kind, cause, fix, case, rater, self.listed))

    def check(self, codebooks: Sequence[Codebook], declared: bool, for_model: bool) -> tuple[str, ...]:
        """Report whatever the codebooks can't read rightly. Make them ignore stray values, and return those."""
        undeclared = []
        self._check_blur(all(codebook.snap for codebook in codebooks))
        for key in sorted(self._files, key=natural):
            lacking = [book for book in codebooks if key not in book.classes and book.others is None]
            if lacking:
                undeclared.append(key)
                self._report_undeclared(key, for_model)
            for codebook in lacking:
                codebook.classes[key] = IGNORE
        if not declared:
            self._check_inversion(codebooks[0])
            self._check_raters(codebooks[0])
        if not for_model:
            self._check_foreground(codebooks)
        return tuple(filter(self._is_rare, undeclared))

    def _is_rare(self, key: str) -> bool:
        return self._drawn >= _STRAY_FROM and self._files[key] <= max(1, _STRAY_SHARE * self._drawn)

    def _where(self, test: Callable[[Contents], bool]) -> Iterator[tuple[str, Rating]]:
        return (place for contents, where in self._found.items() if test(contents) for place in where)

    def _check_blur(self, snaps: bool) -> None:
        for case, rating in self._where(lambda contents: contents.fractional):
            cause = f"{rating.mask.path} holds fractions, not labels."
            self.report("error", "blurred mask", cause, "Add --threshold 0.5 to cut half-way.", case, rating.rater)
        blurred = list(self._where(lambda contents: contents.blurred and not contents.fractional))
        if blurred and snaps:
            cause = f"In {count(len(blurred), 'blurred mask')}, each pixel goes to the nearest value in the label map."
            self.report("note", "labels", cause)
        for case, rating in [] if snaps else blurred:
            cause = f"{rating.mask.path} holds many shades, as a mask does after resizing, smoothing or saving as JPEG."
            self.report("error", "blurred mask", cause, THRESHOLD_FIX, case, rating.rater)

    def _report_undeclared(self, key: str, for_model: bool) -> None:
        shown = self.names.get(key, key)
        keep = f"to keep it, list every class, as in --labels 'liver=1, tumour={shown}'"
        if for_model:
            keep = "or map it to one of the model's classes with --labels"
        share = f"{self._files[key]:,} of {count(self._drawn, 'mask')}"
        for case, rating in self._where(lambda contents: key in contents.keys):
            if self._is_rare(key):
                cause = (
                    f"{rating.mask.path} holds the undeclared value {shown}. It is in only {share}, so it is ignored."
                )
                self.report("warning", "undeclared label", cause, f"Correct the mask; {keep}.", case, rating.rater)
            else:
                cause = f"{rating.mask.path} holds the undeclared value {shown} (it is in {share})."
                fix = f"If it means 'no label', add --ignore {shown if shown.isdecimal() else repr(shown)}; {keep}."
                self.report("error", "undeclared label", cause, fix, case, rating.rater)

    def _check_inversion(self, codebook: Codebook) -> None:
        white_is_a_class = codebook.classes.get("255", IGNORE) != IGNORE
        kinds = [contents for contents in self._found if contents.inverted and contents.keys]
        kinds = [contents for contents in kinds if white_is_a_class or not contents.on_white]
        inverted = list(self._where(kinds.__contains__))
        own = Counter(rating.rater for _, rating in inverted)
        drawn = Counter(rating.rater for _, rating in self._where(lambda contents: bool(contents.keys)))
        value = next((min(contents.keys) for contents in kinds), "255")
        confirm = f"If it is right as it is, say so with --labels 'background=0, {self.listed}={value}'."
        habitual = {rater for rater in own if own[rater] > drawn[rater] / 2}
        fix = f"Save the mask with 0 for the background. {confirm}"
        if habitual == set(drawn):
            fix = f"If 0 is the structure, add --labels 'background={value}, {self.listed}=0'. {confirm}"
        if any(contents.on_white for contents in kinds):
            fix = (
                "Say which value is the background and name the others, as in --labels 'background=255, disc=128, "
                f"cup=0'. Besides black, these masks hold {some(sorted(self._files, key=natural))}."
            )
        for case, rating in inverted:
            cause = f"{rating.mask.path} looks inverted: the foreground surrounds the background."
            severity: Severity = "error" if rating.rater in habitual else "warning"
            self.report(severity, "inverted mask", cause, fix, case, rating.rater)

    def _check_raters(self, codebook: Codebook) -> None:
        """Raters who share no class have probably given one thing different values or names."""
        used: dict[str, set[str]] = {}
        for contents, where in self._found.items():
            for rater in {rating.rater for _, rating in where if contents.keys}:
                used.setdefault(rater, set()).update(contents.keys)
        classes = {rater: {codebook.classes.get(key) for key in keys} for rater, keys in used.items()}
        for rater, own in classes.items() if len(classes) > 1 else ():
            if not any(own & theirs for other, theirs in classes.items() if other != rater):
                cause = (
                    f"This rater uses {some(self.names.get(key, key) for key in sorted(used[rater]))}; no other does."
                )
                fix = "If the raters mean the same thing, join the labels, as in --labels 'tumour=1+2'."
                self.report("warning", "raters use different labels", cause, fix, rater=rater)

    def _check_foreground(self, codebooks: Sequence[Codebook]) -> None:
        if not self._found or any(contents.blurred for contents in self._found):
            return
        for codebook in codebooks:
            classes = {codebook.classes.get(key, codebook.others) for key in [*self._files, "0"]}
            if classes <= {0, IGNORE, None}:
                settings = [f"--{name}" for name in ("ignore", "labels", "threshold") if getattr(self._options, name)]
                cause = f"No mask of {self.listed} has any foreground" + (
                    " for one structure." if codebooks[1:] else "."
                )
                fix = (
                    f"Check the masks, and {' and '.join(settings)}." if settings else "Check that these are the masks."
                )
                self.report("error", "no foreground", cause, fix)


def _palettes_disagree(found: Found) -> bool:
    """Programs that optimise palettes renumber them, and then only the colours mean anything."""
    pairs = {pair for contents in found for pair in contents.palette}
    beside_colours = any(is_colour(key) for contents in found for key in contents.keys)
    return bool(pairs) and (beside_colours or len({colour for _, colour in pairs}) < len(pairs) > len(dict(pairs)))
