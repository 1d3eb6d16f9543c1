"""A model: a source of maps, and the assessor that was fitted to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap
from typing import Any, Generic, TypeVar

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.given_images import GivenImages
from trustseg.inference.network_source import NetworkSource
from trustseg.inference.prediction import Prediction
from trustseg.inference.prediction_files import PredictionFiles
from trustseg.inference.predictions_source import MASK_ONLY_NOTE, PredictionsSource
from trustseg.inference.reader import Reader
from trustseg.inference.side_by_side import for_each_case
from trustseg.inference.source import AbsentNetwork, Source, maps_of, with_maps
from trustseg.plan.schema import Plan
from trustseg.report.display import Display
from trustseg.study.cases import as_identity
from trustseg.study.checks.case_facts import fingerprint
from trustseg.study.options import DataOptions
from trustseg.trust.assessor import Assessment, Assessor
from trustseg.trust.faults import Fault
from trustseg.trust.maps import CaseMaps
from trustseg.trust.novelty import novelty
from trustseg.trust.promises import Thresholds
from trustseg.trust.quality_features import case_features
from trustseg.trust.settings import PredictOptions, TrustSettings

S = TypeVar("S", bound=Source, covariant=True)
N = TypeVar("N", bound=NetworkSource)

_SECOND_OPINION = (
    "the model was calibrated on its own outlines, so none of these masks is accepted. For promises about them, run "
    "trustseg calibrate on them, with this model as --reader"
)


@dataclass(frozen=True, eq=False, repr=False)
class Model(Generic[S]):
    """Get one from `trustseg.train`, `trustseg.calibrate` or `trustseg.load`.

    Only `predict`, `predict_many`, `promises` and `structures` are public.
    """

    source: S
    assessor: Assessor
    settings: TrustSettings = field(default_factory=TrustSettings)
    reading: DataOptions = field(default_factory=DataOptions)  # how the masks of its study were read
    seen: frozenset[int] = frozenset()  # fingerprints of the images that trained, chose or calibrated it
    provenance: dict[str, Any] = field(default_factory=dict)
    why_no_promises: str = ""  # set when it judges outputs that it was not calibrated on
    _thresholds: dict[PredictOptions, Thresholds] = field(default_factory=dict, init=False)

    @staticmethod
    def of_network(source: N, assessor: Assessor, seen: frozenset[int], provenance: dict[str, Any]) -> "Model[N]":
        return Model(source, assessor, source.plan.trust, source.plan.data, seen, provenance)

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(structure.name for structure in self.source.structures)

    @property
    def plan(self) -> Plan | None:
        return self.source.plan

    @property
    def files(self) -> PredictionFiles:
        """The other model's outputs that it reads, if any."""
        return self.source.files or PredictionFiles()

    @property
    def seen_in_training(self) -> frozenset[int]:
        """`seen` without the images that only served `calibrate`, which may back its promises again."""
        return self.seen - frozenset(self.provenance.get("calibrated_on", ()))

    @property
    def mask_only(self) -> bool:
        return self.source.mask_only

    def with_files(self, files: PredictionFiles) -> "Model":
        """Return a checker of these outputs. A trained model becomes the reader of an uncalibrated one."""
        if self.source.files:
            return replace(self, source=self.source.with_files(files))
        if not (form := self.source.image_form()):
            raise InputError("Only a trained model or a checker takes --predictions.", "Leave them out.")
        structures = tuple(self.source.structures)
        reader = Reader.of(self, structures)
        source = PredictionsSource(structures, form, True, files, reader=reader, novelty_by_reader=True)
        measure = "class" if self.settings.measure == "soft" else self.settings.measure  # a mask has no soft Dice
        settings = self.settings.model_copy(update={"measure": measure, "order": "expected_dice"})
        assessor = self.assessor.as_second_opinion(structures)
        return Model(source, assessor, settings, self.reading, self.seen, why_no_promises=_SECOND_OPINION)

    def without_network(self) -> "Model":
        """Return a copy that can only `assess`, and can be sent to a worker process. A checker stays as it is."""
        source: Any = AbsentNetwork(self.source.structures, self.plan) if self.plan else self.source
        return replace(self, source=source)

    def promises(
        self,
        *,
        max_miss: float | None = None,
        min_dice: float | str | None = None,
        max_poor: float | None = None,
        measure: str | None = None,
    ) -> tuple[str, ...]:
        """What `outer` and `decision` guarantee with these settings, and on what assumption, in plain words."""
        return self.thresholds(PredictOptions(None, False, max_miss, min_dice, measure, max_poor)).promises

    def predict(
        self,
        image: Any,
        *,
        spacing: Sequence[float] | None = None,
        fusion: str | None = None,
        flips: bool = False,
        max_miss: float | None = None,
        min_dice: float | str | None = None,
        max_poor: float | None = None,
        measure: str | None = None,
    ) -> Prediction:
        """Predict one image: a file, a DICOM folder, an array, a tensor, or an image of a library.

        A list is one image too, with an entry for each channel. For several images, see `predict_many`.

        The maps have the image's own axis order: (i, j, k) for nibabel, MONAI and TorchIO, and (z, y, x) for SimpleITK.
        Those keep their position and spacing. A plain array or tensor holds values on the scale of the training
        images, with channels first or last, and `spacing` gives the millimetres along each of its axes.

        On average, at most `max_poor` of all cases are accepted though their Dice is below `min_dice`. `measure` says
        which Dice: "class", "mask" or "soft". The outer outline misses at most `max_miss` of the raters' marks.
        `fusion` overrides how raters' opinions are combined, and `flips` averages over mirrored passes; either
        withdraws those guarantees.
        """
        options = PredictOptions(fusion, flips, max_miss, min_dice, measure, max_poor)
        read = GivenImages(self.source.image_form(), self.reading.fill_gaps, spacing).one(image)
        return self.assess(read, maps_of(self.source_to_predict_with(options), read), options, in_place=True)

    def predict_many(
        self,
        images: Any,
        *,
        spacing: Sequence[float] | None = None,
        fusion: str | None = None,
        flips: bool = False,
        max_miss: float | None = None,
        min_dice: float | str | None = None,
        max_poor: float | None = None,
        measure: str | None = None,
    ) -> Iterator[Prediction]:
        """Yield a `Prediction` for each of the images, in their order. Small images go through the network in batches.

        `images` is a list, a stacked array, a Dataset, a generator or a `Study`. Each entry is what `predict` takes,
        or a dict with that under "image". They are read as they are needed, and a bad one raises when its turn
        comes. The options are those of `predict`.

        Each image is judged by itself. Only `trustseg.predict` also tests whether the batch as a whole has shifted.
        """
        options = PredictOptions(fusion, flips, max_miss, min_dice, measure, max_poor)
        self.thresholds(options)  # bad options are refused now, not at the first image
        read = GivenImages(self.source.image_form(), self.reading.fill_gaps, spacing).many(images)
        mapped = with_maps(self.source_to_predict_with(options), read, lambda image: image)
        assess = partial(self.assess, options=options, in_place=True)
        if self.source.reader:  # whose network must not run on beside the caller's own code
            return starmap(assess, mapped)
        return for_each_case(self.source, assess, mapped, lambda image: image)

    def batch_alarm(self, cases: Sequence[tuple[float, float | None, Fault | None]]) -> str | None:
        """Return a caution if a batch has shifted. Each case is its novelty, agreement with the reader, and fault."""
        agreements = [agreement for _, agreement, fault in cases if agreement is not None and not fault]
        faulty = sum(fault is not None for _, _, fault in cases)
        novelties = [novelty for novelty, _, _ in cases]
        return self.assessor.batch_alarm(novelties, self.settings.false_alarms, agreements, faulty)

    def has_seen(self, image: Image) -> bool:
        """Whether this image trained, chose or calibrated the model."""
        digest = fingerprint(image) if self.seen else None
        return bool(digest and as_identity(digest) in self.seen)

    def source_for(self, options: PredictOptions) -> Source:
        """Return the source with the options' fusion and flips, or raise InputError if it can't apply them."""
        if not (options.fusion or options.flips):
            return self.source
        return self.source.with_fusion_and_flips(options.fusion, options.flips)

    def source_to_predict_with(self, options: PredictOptions) -> Source:
        """Return the source for these options. On a GPU it calibrates its own maps, and `assess` skips that step."""
        calibrations = {name: fit.calibration for name, fit in self.assessor.structures.items()}
        return self.source_for(options).calibrating(calibrations)

    def thresholds(self, options: PredictOptions) -> Thresholds:
        """Return the thresholds that keep the promises under these options. Bad options raise InputError."""
        if options not in self._thresholds:
            self.source_for(options)  # only to refuse a fusion or flips that the source lacks
            asked = self.settings.overridden_by(options)
            if asked.measure == "soft" and self.mask_only:
                raise InputError("A mask alone has no soft Dice to estimate.", "Choose --measure mask or class.")
            networks = self.plan.training.networks if self.plan else 1
            thresholds = self.assessor.thresholds(self.source.structures, asked, networks)
            if options.flips or not self._keeps_trained_fusion(options):
                why = "the guarantees were calibrated for one pass with the model's own fusion"
                thresholds = thresholds.withdrawn(why)
            if self.why_no_promises:
                thresholds = thresholds.withdrawn(self.why_no_promises)
            if self.mask_only:
                thresholds = replace(thresholds, promises=(*thresholds.promises, MASK_ONLY_NOTE))
            self._thresholds[options] = thresholds
        return self._thresholds[options]

    def assess(
        self,
        image: Image,
        raw: CaseMaps,
        options: PredictOptions,
        in_place: bool = False,
        assessment: Assessment | None = None,
    ) -> Prediction:
        """Calibrate the source's `raw` maps of an image, estimate their quality, and decide on the case.

        With `in_place`, a network's `raw` maps are overwritten, which nearly halves the memory that a large scan needs.
        Give the `assessment` of an image that was predicted before, to skip estimating and deciding.
        """
        structures = self.source.structures
        is_network = self.plan is not None
        calibrated = self.assessor.calibrated(raw, self._keeps_trained_fusion(options), in_place and is_network)
        reader = raw.reader  # whose network runs when its maps are first asked for
        if assessment is None:
            reader = dict(reader)
            slice_numbers = Display(image).slice_numbers() if len(image.geometry.shape) == 3 else []
            features = case_features(calibrated, slice_numbers)
            image_novelty = novelty(self.assessor.references, raw.summaries)
            assessment = self.assessor.assess(structures, features, image_novelty, self.thresholds(options))
        return Prediction(
            image,
            labels={structure.name: structure for structure in structures},
            maps=calibrated.structures,
            assessment=assessment,
            patch=self.patch_shape(image),
            by_patch_score=self.settings.order == "patch_score",
            reader=reader,
        )

    def _keeps_trained_fusion(self, options: PredictOptions) -> bool:
        trained = self.plan.method.fusion if self.plan else None
        return options.fusion in (None, trained)

    def patch_shape(self, image: Image) -> tuple[int, ...]:
        """Return the patch score's window in the image's pixels. `patch_side` counts those of a fixed network grid."""
        shape = image.geometry.canonical().shape
        size = self.plan.input.size if self.plan and self.plan.input.slices is None else None
        sides = self.settings.patch_side * np.divide(shape, size or shape)
        return image.geometry.from_canonical(np.broadcast_to(0, sides.round().clip(1, shape).astype(int))).shape

    def __repr__(self) -> str:
        dimensions = f", {self.plan.input.ndim}D" if self.plan else ""
        return f"<Model of {', '.join(self.structures)}{dimensions}>"
