"""The op records on a GPU, against PyTorch on the CPU."""

import pytest
import torch
from support.comparing import TOLERANCE, assert_agree, drawn, results, tensors
from support.gpus import OnDevice
from support.records import RECORDS

import coldpress

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = ("div floor", "max", "advanced indexing")


def records_where(wanted):
    chosen = [r for r in RECORDS.values() if wanted(r)]
    marked = [pytest.param(r, id=r.name, marks=() if r.name in QUICK else pytest.mark.full) for r in chosen]
    return pytest.mark.parametrize("record", marked)


def check(device, record, dtypes, wrap=lambda function: function, extremes=False, **options):
    T, cases = OnDevice(device), [(dtype, sample) for dtype in dtypes for sample in drawn(record, dtype, extremes)]
    run = wrap(lambda inputs: results(T, record, inputs))
    found = [run(tensors(T, sample, dtype, learn=not extremes, **options)) for dtype, sample in cases]  # built together
    for (dtype, sample), got in zip(cases, found):
        expected = results(torch, record, tensors(torch, sample, dtype, learn=not extremes))
        assert_agree(got, expected, 0 if extremes else TOLERANCE.get(dtype, 0))
        assert not sample or all(x.device == device for x in got)


@records_where(lambda record: True)
def test_values_and_gradients(device, record):
    check(device, record, record.dtypes[:1])


@pytest.mark.full
@records_where(lambda record: not record.composed and record.dtypes[1:])
def test_other_dtypes(device, record):
    check(device, record, record.dtypes[1:])


@pytest.mark.full
@records_where(lambda record: not record.composed)
def test_compiled_on_strided_inputs(device, record, planned):
    check(device, record, record.dtypes[:1], coldpress.compile, strided=True)


@pytest.mark.full
@records_where(lambda record: record.extremes)
def test_nan_infinity_and_zero(device, record):
    check(device, record, ["float32"], extremes=True)
