"""Exported WebAssembly under Node, through the JavaScript binding."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.wasm import BINDING, needs_node, node, run_wasm

import coldpress as T
from coldpress import nn

pytestmark = needs_node
EXAMPLE = Path(__file__).parents[2] / "examples" / "javascript" / "run.mjs"
_START = """
import { readFileSync } from "node:fs";
import { ColdpressError, load } from "./coldpress.mjs";
const failure = async (action) => {
  try { await action(); } catch (error) { return error instanceof ColdpressError && `${error.code}: ${error.message}`; }
};
const show = (value) => console.log(JSON.stringify(value));
"""


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 40), nn.Linear(40, 3)

    def forward(self, tokens, scale):
        scores = self.head(self.words(tokens).mean(1)) * scale
        return scores, scores.argmax(1)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """The model, and a folder with it as `whole.wasm` and as `split.wasm`, which has a side file and a prefix."""
    T.manual_seed(0)
    model, folder = Bag().eval(), tmp_path_factory.mktemp("bag")
    example, free = (T.randint(50, (2, 5)), T.ones(3)), ({0: "batch", 1: "length"}, None)
    T.export(model, example, folder / "whole.wasm", dynamic_shapes=free)
    T.export(model, example, folder / "split.wasm", dynamic_shapes=free, side_file=True, prefix="bag")
    return model, folder


def shown(folder, code):
    return [json.loads(line) for line in node("--input-type=module", "-e", _START + code, cwd=folder).splitlines()]


@pytest.mark.parametrize("name", ["whole", "split"])
def test_it_agrees_with_eager_mode_as_its_memory_grows(bag, name):
    model, folder = bag
    cases = [(T.randint(50, shape), T.rand(3)) for shape in ((2, 5), (1, 1), (3000, 60), (4, 7))]
    for inputs, found in zip(cases, run_wasm(folder / f"{name}.wasm", [[x.numpy() for x in each] for each in cases])):
        for ours, theirs in zip(found, model(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-5, strict=True)


def test_every_dtype_goes_in_and_comes_out(tmp_path):
    names = ["float32", "float64", "float16", "bfloat16", "uint8", "int8", "int16", "int32", "int64", "bool"]
    inputs = [T.tensor([0, 1, 100]).to(getattr(T, name)) for name in names]
    T.export(lambda *values: [each.flip(0) for each in values], tuple(inputs), tmp_path / "all.wasm")
    arrays = [np.array([0, 1, 100]).astype(name) for name in names]
    for found, given in zip(run_wasm(tmp_path / "all.wasm", [arrays])[0], arrays, strict=True):
        assert found.dtype == given.dtype and found.tobytes() == given[::-1].tobytes()


def test_the_example(bag):
    model, folder = bag
    line = node(shutil.copy(EXAMPLE, folder), "split.wasm", cwd=folder).splitlines()[0]
    assert line.startswith("output_0: float32 (1, 3): ")
    expected = model(T.ones(1, 1, dtype=T.int64), T.ones(3))[0][0].tolist()
    assert list(map(float, line.split()[-3:])) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(RuntimeError, match=r"BAD_WEIGHTS: run\.mjs is damaged or is not WebAssembly"):
        node("run.mjs", "run.mjs", cwd=folder)


def test_sources_and_inputs_of_every_form_give_one_answer(bag):
    code = """
    const bytes = readFileSync("split.wasm"), weights = readFileSync("split.wasm.weights");
    const models = await Promise.all([
      load("whole.wasm"), load(new URL("split.wasm", import.meta.url)), load(bytes, { weights }),
      load(new Response(bytes), { weights: new Blob([weights]) }),
      load(WebAssembly.compile(bytes), { weights: "split.wasm.weights" }),
    ]);
    const data = new BigInt64Array([9n, 3n, 4n]).subarray(1);
    const forms = [[[3, 4]], [new Uint8Array([3, 4])], { data, shape: [1, 2] }];
    for (const model of models) {
      const kept = forms.map((tokens) => model.run(tokens, [1, 1, 1])[0]);
      model.run({ data: new Int32Array(200000), shape: [1000, 200] }, new Float64Array(3));
      model.free();
      for (const { data } of kept) show([...data]);
    }
    """
    expected = bag[0](T.tensor([[3, 4]]), T.ones(3))[0].expand(15, 3).detach()
    np.testing.assert_allclose(shown(bag[1], code), expected, atol=1e-5)


def test_bad_inputs_are_errors_and_the_model_goes_on(bag):
    cases = {
        "[[1]]": "BAD_ARGUMENT: the model takes (tokens, scale), but it was given 1",
        "[[50]], ones": "BAD_INDEX: embedding: index 50 is out of bounds",
        "[[1.5]], ones": "BAD_TYPE: the input 'tokens' must be of int64, which cannot hold 1.5",
        "[[2n ** 63n]], ones": "BAD_TYPE: the input 'tokens' must be of int64, which cannot hold 92",
        "[['1']], ones": "BAD_TYPE: the input 'tokens' must be of int64, but it holds String",
        "null, ones": "BAD_TYPE: the input 'tokens' must be of int64, but it holds Null",
        "[[1, 2], [3]], ones": "BAD_SHAPE: the rows of the input 'tokens' differ",
        "[1, 2], ones": "BAD_SHAPE: the input 'tokens' has the shape (batch, length), so give it as",
        "[[1]], [1, 1]": "BAD_SHAPE: the input 'scale' has the shape (3), which 2 elements do not fill",
        "{ data: [1], shape: [-1, -1] }, ones": "BAD_SHAPE: the input 'tokens' has 1 elements, so its shape cannot",
        "{ data: [1], shape: Array(9).fill(1) }, ones": "BAD_SHAPE: ",
        "{ data: [], shape: [0, 1] }, ones": "BAD_SHAPE: ",
    }
    code = 'const model = await load("whole.wasm"), ones = [1, 1, 1];'
    code += "".join(f"show(await failure(() => model.run({inputs})));" for inputs in cases)
    code += "show(model.run([[1]], ones)[0].shape); model.free(); model.free(); show(await failure(() => model.run()));"
    *messages, shape, freed = shown(bag[1], code)
    assert [message[: len(start)] for message, start in zip(messages, cases.values())] == list(cases.values())
    assert shape == [1, 3] and freed == "BAD_ARGUMENT: the model has been freed"


def test_bad_files_are_errors(bag, tmp_path):
    shutil.copy(bag[1] / "split.wasm", tmp_path)
    cases = {
        'load("split.wasm", { weights: weights.map((x, at) => x ^ (at === 500)) })': "their checksum is wrong",
        'load("split.wasm", { weights: weights.subarray(0, 500) })': "the weights are truncated",
        'load("split.wasm", { weights: new Uint8Array() })': "the weights are truncated",
        'load("whole.wasm", { weights })': "weights are embedded",
        'load(readFileSync("split.wasm"))': "weights are in a file of their own",
        f"load({json.dumps(str(tmp_path / 'split.wasm'))})": "the weights, split.wasm.weights, cannot be read",
        'load(readFileSync("whole.wasm").subarray(0, 999))': "damaged or is not WebAssembly",
        "load(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0]))": "not a model that Coldpress exported",
        "load(new Response('', { status: 404 }))": "gave HTTP 404",
        "load(7)": "not Number",
    }
    code = 'const weights = readFileSync("split.wasm.weights");'
    code += "".join(f"show(await failure(() => {call}));" for call in cases)
    for message, part in zip(shown(bag[1], code), cases.values(), strict=True):
        assert part in message


def test_a_thousand_runs_and_failures_take_no_more_memory(bag):
    code = """
    const model = await load("split.wasm"), sizes = [];
    for (let turn = 0; turn < 1000; turn++) {
      const data = new Int32Array(2000 * (1 + turn % 5)).fill(turn % 3 ? 1 : 50);
      await failure(() => model.run({ data, shape: [1 + turn % 5, 2000] }, [1, 1, 1]));
      sizes.push(model.memoryBytes);
    }
    show([sizes[30], sizes[999]]);
    """
    ((early, late),) = shown(bag[1], code)
    assert 0 < early == late


def test_a_thousand_instances_leave_the_heap_as_they_found_it(bag):
    """Through the C interface, since the binding gives each model a memory of its own."""
    code = """
    const { exports: c } = (await WebAssembly.instantiate(readFileSync("whole.wasm"))).instance, statuses = new Set();
    const [place, data, ins, outs] = [8n, 8000n, 192n, 192n].map(c.coldpress_allocate), alive = [], sizes = [];
    const probe = (address = c.coldpress_allocate(1n << 24n)) => (c.coldpress_release(address), address);
    const before = probe(), rest = Array(6).fill(0);
    for (let turn = 0; turn < 1000; turn++) {
      statuses.add(c.coldpress_create(place, 0, 0));
      const model = new Uint32Array(c.memory.buffer, place, 1)[0], rows = 1 + turn % 10;
      const words = [7, 2, rows, 100, ...rest, 800 * rows, data, 1, 1, 3, 0, ...rest, 12, data];
      new BigInt64Array(c.memory.buffer, ins).set(words.map(BigInt));
      statuses.add(c.coldpress_reserve(model, ins, 2)).add(c.coldpress_run(model, ins, 2, outs, 2));
      if (alive.push(model) > 3) statuses.add(c.coldpress_free(alive.splice(turn % 3, 1)[0]));
      sizes.push(c.memory.buffer.byteLength);
    }
    alive.forEach(c.coldpress_free);
    const impossible = [-1n, 0xffffff00n, 1n << 40n].map(c.coldpress_allocate);
    show([[...statuses], sizes[999] - sizes[0], probe() - before, impossible]);
    """
    assert shown(bag[1], code) == [[[0], 0, 0, [0, 0, 0]]]


def test_the_binding_is_written_beside_it_but_never_over_another_file(tmp_path):
    beside, content = tmp_path / "coldpress.mjs", BINDING.read_bytes()
    for before, after in ((None, content), (content[:200], content), (b"// mine", b"// mine")):
        if before:
            beside.write_bytes(before)
        files = T.export(T.neg, (T.ones(2),), tmp_path / "model.wasm").files
        assert beside.read_bytes() == after and (beside in files) == (after == content)


class Ragged(nn.Module):
    """Its sizes fill neither tiles nor vectors."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(3, 11, 3, 2, 1), nn.Conv2d(11, 11, 3, groups=11), nn.Upsample(scale_factor=2, mode="bilinear")),
            *(nn.Conv2d(11, 18, 1), nn.Conv2d(18, 19, 3), nn.Conv2d(19, 3, 3)),
        )

    def forward(self, x):
        rows = self.convolutions(x)[0].flatten(0, 1)
        return rows.mT @ rows, nn.functional.scaled_dot_product_attention(*[rows[None, None]] * 3)


@pytest.mark.full
def test_the_tiles_for_webassembly_at_awkward_sizes(tmp_path):
    model, x = Ragged().eval(), T.randn(1, 3, 53, 47)
    T.export(model, (x,), tmp_path / "model.wasm")
    for found, expected in zip(run_wasm(tmp_path / "model.wasm", [[x.numpy()]])[0], model(x), strict=True):
        np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=1e-5)
