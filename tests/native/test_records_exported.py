"""Every op's record as a library, with its first axis free if it can be, gives eager mode's results or is refused."""

import pytest
from support.written import REAL, assert_gives, case

import coldpress
from coldpress._capture.probing import FreeSize, resized
from coldpress._capture.program import CaptureError
from coldpress._conversion.converting import with_most_freedom

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]
LEFT_OUT = ("to", "cov", "squeeze")  # the comparison takes no bfloat16, and a library's ranks never change


@pytest.mark.parametrize("name", [name for name in REAL if name not in LEFT_OUT])
def test_as_a_library(name, tmp_path):
    function, first, second = case(name)
    places = [(number, 0) for number, x in enumerate(first) if x.ndim and x.shape[:1] == first[0].shape[:1] != (0,)]

    def attempt(free):
        shapes = [{0: "rows"} if free and (number, 0) in places else None for number in range(len(first))]
        coldpress.export(function, tuple(first), tmp_path / "op.so", dynamic_shapes=shapes)
        return free

    try:
        free, _ = with_most_freedom([FreeSize("rows", places)] * bool(places), attempt)
    except CaptureError as error:
        pytest.skip(str(error)[:110])
    library = coldpress.load_library(tmp_path / "op.so")
    for inputs in (second, *(resized(second, free, [rows]) for rows in (1, 2, 16, 131) if free)):
        try:
            function(*(x.clone() for x in inputs))
        except (RuntimeError, ValueError, IndexError):
            continue
        assert_gives(library(*inputs), function, inputs)
