// Runs an exported model on made-up inputs, and prints its outputs:
//
//   coldpress export MODEL -o model.wasm     (which also writes coldpress.mjs; copy this file beside them)
//   node run.mjs model.wasm
import { ColdpressError, load } from "./coldpress.mjs";

try {
  const model = await load(process.argv[2] ?? "model.wasm");
  const inputs = model.description.inputs.map((input) => {
    // A free size has a name in place of a number.
    const shape = input.shape.map((size) => model.description.sizes[size]?.least ?? size);
    return { shape, data: new Float32Array(shape.reduce((a, b) => a * b, 1)).fill(1) };
  });
  for (const { name, dtype, shape, data } of model.run(...inputs)) {
    console.log(`${name}: ${dtype} (${shape.join(", ")}): ${data.slice(0, 10).join(" ")}`);
  }
  model.free();
} catch (error) {
  if (!(error instanceof ColdpressError)) throw error;
  console.error(`${error.code}: ${error.message}`);
  process.exitCode = 1;
}
