"""Ways in which a pipeline breaks a volume's mask. The arrays are (x, y, slice), as in a NIfTI file of `hearts`."""

import numpy as np
from scipy import ndimage

# The faults that a reason names, each with the words that a right reason holds.
NAMED = {
    "swapped": "swapped",
    "shifted": "shifted",
    "mirrored": "mirrored",
    "reversed": "reversed slice order",
    "foreign": "belong to this image",
    "missing": "is missing",
    "gap": "empty slice",
    "cut": "cut off",
}
OTHERS = ("eroded", "dilated", "rotated", "scaled", "truncated", "blob", "merged", "shuffled")
OTHERS += ("lowered", "inverted", "halved", "blocky")


def cut_box(mask: np.ndarray, rng: np.random.Generator) -> tuple[slice, ...]:
    """A crop of the image that cuts off about a third of the mask's width."""
    axis = int(rng.integers(2))
    low, high = np.quantile(np.nonzero(mask)[axis], [0.3, 0.7]).astype(int)
    return (slice(None),) * axis + (slice(low, None) if rng.random() < 0.5 else slice(0, high),)


def broken(kind: str, mask: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Break a mask in any way but "cut". `other` is another patient's mask."""
    first, second = rng.choice(np.arange(1, mask.max() + 1), 2, replace=False)
    slices, result = np.flatnonzero(mask.any((0, 1))), mask.copy()
    match kind:
        case "swapped":
            result[mask == first] = second
            result[mask == second] = first
        case "shifted":
            result = np.roll(mask, rng.choice([-1, 1]) * rng.integers(4, 13), int(rng.integers(2)))
        case "mirrored":
            result = np.flip(mask, int(rng.integers(2)))
        case "reversed":
            result = mask[..., ::-1]
        case "foreign":
            result = ndimage.zoom(other, np.divide(mask.shape, other.shape), order=0, mode="nearest")
        case "missing":
            result[mask == first] = 0
        case "gap":
            result[..., rng.choice(slices[1:-1])] = 0
        case "eroded":
            result[ndimage.grey_erosion(mask, (3, 3, 1)) != ndimage.grey_dilation(mask, (3, 3, 1))] = 0
        case "dilated":
            result = np.where(mask > 0, mask, ndimage.grey_dilation(mask, (9, 9, 1)))
        case "rotated":
            result = ndimage.rotate(mask, 30, (0, 1), reshape=False, order=0)
        case "scaled":
            centre = np.array(mask.shape) / 2 * [1, 1, 0]
            result = ndimage.affine_transform(mask, [0.75, 0.75, 1], 0.25 * centre, order=0)
        case "truncated":
            result[..., slices[len(slices) // 2] :] = 0
        case "blob":
            result[10:45, 10:45] = first
        case "merged":
            result[mask == first] = second
        case "shuffled":
            result = mask[..., rng.permutation(mask.shape[2])]
        case "lowered":
            result[mask > 0] -= 1
        case "inverted":
            result = mask.max() - mask
        case "halved":  # as at the seam of a tile
            result[int(np.median(np.nonzero(mask)[0])) :] = 0
        case "blocky":
            result = mask[::4, ::4].repeat(4, 0).repeat(4, 1)[: mask.shape[0], : mask.shape[1]]
    return np.ascontiguousarray(result)
