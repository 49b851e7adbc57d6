// For wasm.py: node run_wasm.mjs BINDING MODEL FOLDER. The folder has cases.json and a file for each array's bytes.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [binding, path, folder] = process.argv.slice(2);
const { load } = await import(pathToFileURL(binding));
const model = await load(path);
const results = JSON.parse(readFileSync(`${folder}/cases.json`)).map((inputs, number) => {
  const tensors = inputs.map(({ kind, shape }, index) => {
    const bytes = new Uint8Array(readFileSync(`${folder}/in-${number}-${index}`));
    return { data: new globalThis[kind](bytes.buffer), shape };
  });
  return model.run(...tensors).map(({ dtype, shape, data }, index) => {
    writeFileSync(`${folder}/out-${number}-${index}`, data);
    return { dtype, shape };
  });
});
model.free();
console.log(JSON.stringify(results));
