"""The queue, with an engine that the test holds up; and telling whether rows are independent."""

import asyncio
import dataclasses
import threading
import time
import types

import numpy as np
import pytest
from support.servers import PATIENCE

import coldpress as T
from coldpress import nn
from coldpress._serving.batching import Version
from coldpress._serving.faults import Fault, Refusal
from coldpress._serving.independence import why_unbatched
from coldpress._serving.metrics import Metrics
from coldpress._serving.pieces import full_pieces, powers_of_two
from coldpress._serving.signatures import DEFAULT, Signature, Spec

SIGNATURE = Signature(DEFAULT, (Spec("x", "float64", (-1, -1)),), (Spec("y", "float64", (-1, -1)),))


class Doubler:
    """It refuses a batch with a negative number in it."""

    is_brief, is_alive = False, True

    def __init__(self):
        self.signatures, self.batches, self.gate, self.is_closed = {}, [], threading.Event(), False

    def run(self, signature, arrays):
        self.batches.append(arrays[0][:, 0].tolist())
        assert self.gate.wait(PATIENCE)
        if (arrays[0] < 0).any():
            raise Refusal("negative")
        return [2 * arrays[0]]

    def close(self):
        self.is_closed = True


def held_up(scenario, signature=SIGNATURE, max_queue=100, max_held=1 << 20):
    """The batches that ran after a first request, which is held until `scenario` opens the gate."""

    async def run():
        settings = types.SimpleNamespace(max_queue=max_queue, max_held=max_held, max_body=1 << 20)
        version = Version("model", 1, engine, 4, settings, Metrics())

        def submit(*values, width=1, seconds=PATIENCE):
            x = np.repeat(np.array(values, float)[:, None], width, 1)
            return version.submit(signature, {"x": x}, time.monotonic() + seconds)

        first = submit(0)
        await asyncio.sleep(0)
        assert version.queued == 0  # an idle version starts at once
        try:
            await scenario(submit, engine.gate.set, version)
        finally:
            engine.gate.set()
        await asyncio.gather(first, version.close())

    engine = Doubler()
    asyncio.run(run())
    assert engine.batches[0] == [0] and engine.is_closed
    return engine.batches[1:]


def test_a_batch_is_what_arrived_meanwhile_of_one_shape():
    async def scenario(submit, release, _):
        answers = [submit(1), submit(2, width=3), submit(3, 4), submit(5, 6), submit(7), submit(*range(10, 16))]
        release()
        got = [y[:, 0].tolist() for (y,) in await asyncio.gather(*answers)]
        assert got == [[2], [4], [6, 8], [10, 12], [14], list(range(20, 32, 2))]

    assert held_up(scenario) == [[1, 3, 4, 7], [2], [5, 6], list(range(10, 16))]


def test_dependent_rows_are_never_merged():
    async def scenario(submit, *_):
        submit(1), submit(2, 3), submit(4)

    assert held_up(scenario, dataclasses.replace(SIGNATURE, unbatched="they mix")) == [[1], [2, 3], [4]]


def test_a_bad_request_fails_alone():
    async def scenario(submit, release, _):
        answers = [submit(value) for value in (1, 2, -3, 4)]
        release()
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        assert [str(each) if isinstance(each, Refusal) else each[0].item() for each in outcomes] == [
            2,
            4,
            "negative",
            8,
        ]

    assert held_up(scenario)[0] == [1, 2, -3, 4]


@pytest.mark.parametrize("limit", [{"max_queue": 2}, {"max_held": 16}])
def test_a_full_queue_refuses_and_frees_the_places_of_the_late_and_the_gone(limit):
    async def scenario(submit, *_):
        late, gone = submit(1, seconds=0.2), submit(2)
        with pytest.raises(Refusal) as caught:
            submit(3)
        gone.cancel()
        await asyncio.wait([late])
        assert (caught.value.fault, late.exception().fault) == (Fault.BUSY, Fault.LATE)
        submit(4), submit(5)

    assert held_up(scenario, **limit) == [[4, 5]]


def test_a_wait_past_the_deadline_is_refused_at_once():
    async def scenario(submit, _, version):
        version._row_seconds = 10
        submit(1, 2)
        with pytest.raises(Refusal, match="20 s, is past the request's deadline"):
            submit(3, seconds=15)

    assert held_up(scenario) == [[1, 2]]


def test_pieces():
    assert (full_pieces(70, 32), full_pieces(64, 32), powers_of_two(21, 8)) == ([32, 32, 6], [32, 32], [8, 8, 1, 4])


def reason(function, dtype=np.float32):
    with T.no_grad():
        return why_unbatched(lambda inputs: [function(*inputs)], [np.ones((1, 4), dtype)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x.softmax(0),
        lambda x: x.cumsum(0),
        lambda x: x.flip(0),
        lambda x: x + x[:1],
        lambda x: (x @ x.T).sum(1),
        lambda x: x * len(x),
        lambda x: x + T.arange(len(x))[:, None],
        lambda x: x.sum(0),
        lambda x: x.T.reshape(-1, 4),
        lambda x: (x / x.abs().max() * 1e6).round() * x.abs().max() / 1e6,  # as dynamic quantisation does
        lambda x: T.where(x.sum() == 42, 0, x),  # no trial would meet it
        lambda x: x + 1e-6 * x.roll(1, 0),
    ],
)
def test_models_that_mix_rows(function):
    assert reason(function)


def test_models_that_do_not():
    network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Softmax(1))
    assert reason(network.eval()) == reason(lambda x: x.reshape(-1, 2).sum(1).reshape(len(x), 2)) == ""
    assert reason(nn.Embedding(3, 2), np.int64) == ""
    assert reason(network.train())
