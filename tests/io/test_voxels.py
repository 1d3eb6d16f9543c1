import io
import zlib

import numpy as np

from trustseg.io.formats.voxels import write_deflated


def test_a_mask_gets_the_bytes_that_zlib_gives_in_any_process():
    mask, file = (np.random.default_rng(0).random((8, 32, 32)) > 0.8).astype(np.uint8), io.BytesIO()
    write_deflated(file, mask, gzip=False)
    assert file.getvalue() == zlib.compress(mask.tobytes(), 1)
