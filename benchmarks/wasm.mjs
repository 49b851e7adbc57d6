// The timing half of wasm.py: node wasm.mjs FOLDER PEER_FOLDER SECONDS NAME...
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, peerFolder, seconds, ...names] = process.argv.slice(2);
const { load } = await import(pathToFileURL(`${folder}/coldpress.mjs`));
const ort = createRequire(`${peerFolder}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

async function timed(run) {
  const start = performance.now(), before = process.cpuUsage();
  const result = await run();
  const { user, system } = process.cpuUsage(before);
  return { wall: performance.now() - start, cpu: (user + system) / 1000, result };
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

for (const name of names) {
  const model = await load(`${folder}/${name}.wasm`), { shape } = model.description.inputs[0];
  const session = await ort.InferenceSession.create(readFileSync(`${folder}/${name}.onnx`), {
    executionProviders: ["wasm"],
    graphOptimizationLevel: "all",
  });
  const data = new Float32Array(new Uint8Array(readFileSync(`${folder}/${name}.input`)).buffer);
  const feeds = { [session.inputNames[0]]: new ort.Tensor("float32", data, shape) };
  const sides = {
    ours: () => model.run({ data, shape })[0].data,
    theirs: async () => (await session.run(feeds))[session.outputNames[0]].data,
  };
  const times = { ours: [], theirs: [] }, end = performance.now() + 1000 * seconds;
  while (performance.now() < end || times.ours.length < 16) {
    for (const side in sides) times[side].push(await timed(sides[side]));
  }
  // The first half is warm-up, in which V8 compiles both sides.
  const steady = (side, clock) => median(times[side].slice(times[side].length >> 1).map((each) => each[clock]));
  const [ours, theirs] = [times.ours[0].result, times.theirs[0].result];
  const most = (values) => values.reduce((a, b) => Math.max(a, Math.abs(b)), 0);
  console.log(JSON.stringify({
    name,
    version: ort.env.versions.web,
    difference: most(ours.map((value, index) => value - theirs[index])) / most(theirs),
    wall: [steady("ours", "wall"), steady("theirs", "wall")],
    cpu: [steady("ours", "cpu"), steady("theirs", "cpu")],
  }));
  model.free();
  await session.release();
}
