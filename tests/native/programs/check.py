"""`test_bindings.py` says what the libraries compute."""

import importlib.util
import os

import numpy as np
from coldpress_library import Library, LibraryError

assert not importlib.util.find_spec("coldpress") and not importlib.util.find_spec("ml_dtypes")


def refused(status, words, action, *arguments):
    try:
        action(*arguments)
    except LibraryError as error:
        assert error.status == status and words in str(error), error
    else:
        raise AssertionError(words)


model, cube = Library("cube.so", threads=2), np.asfortranarray(np.arange(12).reshape(2, 2, 3))
rows, total, negative = model(cube, [4, 0], 2)
assert model(np.zeros((5000, 2, 3)), [0] * 5000, 2)[0].shape == (5000, 3)
assert (rows.tolist(), total.tolist(), negative.shape) == ([[406, 408, 410], [18, 20, 22]], 66, (0,))

refused(4, "index 5", model, cube, [5, 0], 2)
refused(3, "'cube'", model, cube.T, [4, 0], 2)
refused(3, "9 dimensions", model, np.ones([1] * 9), [4, 0], 2)
refused(2, "'index'", model, cube, [0.5, 0], 2)
refused(6, "truncated", Library, "truncated.so")
refused(6, "cube.h: ", Library, "cube.so", "cube.h")
refused(1, "threads", Library, "cube.so", None, 2**32 + 1)
model.close()
refused(1, "closed", model, cube, [4, 0], 2)

types = Library("kinds.so")
os.rename("later.so", "kinds.so")
assert len(Library("kinds.so", "cube.so.weights")(cube, [4, 0], 2)) == 3
integers = [np.iinfo(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
given = [np.float32([1, 3e38]), np.float64([1, 1e300]), np.array([False, True])]
given += [*(np.array([each.min, each.max], each.dtype) for each in integers), np.float16([1, -2.5])]
*flipped, brain, both = types(*given, [1.003, -2.499])
for found, array in zip(flipped, given, strict=True):
    np.testing.assert_array_equal(found, array[::-1], strict=True)
assert (brain.tolist(), both.tolist()) == ([-2.5, 1], [2, -5])
print("checked")
