// Coldpress's JavaScript binding. It runs any exported .wasm in Node or a browser, and may be copied into any program.
//
//   const model = await load("model.wasm");
//   const [logits] = model.run({ data: pixels, shape: [1, 3, 224, 224] });
//   model.free();

const INTERFACE_VERSION = 1;
const STATUSES = [
  "OK", "BAD_ARGUMENT", "BAD_TYPE", "BAD_SHAPE", "BAD_INDEX", "FAILED", "BAD_WEIGHTS", "NO_MEMORY", "NOT_RESERVED",
  "BUSY", "BAD_PROCESSOR",
];
// The interface's number for each, and the array that holds it. The two 16-bit floats are held as their bits.
const DTYPES = {
  float32: [1, Float32Array], uint8: [2, Uint8Array], int8: [3, Int8Array], uint16: [4, Uint16Array],
  int16: [5, Int16Array], int32: [6, Int32Array], int64: [7, BigInt64Array], bool: [9, Uint8Array],
  float16: [10, Uint16Array], float64: [11, Float64Array], uint32: [12, Uint32Array], uint64: [13, BigUint64Array],
  bfloat16: [16, Uint16Array],
};
// A coldpress_tensor, in 64-bit words.
const MAX_RANK = 8, DTYPE = 0, RANK = 1, SHAPE = 2, BYTES = 10, DATA = 11, WORDS = 12;

/** `status` is the C interface's number, and `code` is its name, such as "BAD_SHAPE". */
class ColdpressError extends Error {
  constructor(code, message, options) {
    super(message, options);
    this.name = "ColdpressError";
    this.code = code;
    this.status = STATUSES.indexOf(code);
  }
}

const isNamed = (source) => typeof source === "string" || source instanceof URL;
const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1);
const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const isOnDisk = (source) => Boolean(globalThis.process?.versions?.node) && !/^(https?|data|blob):/i.test(source);

async function bytesOf(source) {
  source = await source;
  if (isNamed(source) && isOnDisk(source)) {
    const files = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
    return files.readFile(/^file:/i.test(source) ? new URL(source) : source);
  }
  if (isNamed(source)) source = await fetch(source);
  if (source?.ok === false) throw new ColdpressError("BAD_ARGUMENT", `${source.url} gave HTTP ${source.status}`);
  if (source?.arrayBuffer) source = await source.arrayBuffer();
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (kindOf(source).endsWith("ArrayBuffer")) return new Uint8Array(source);
  throw new ColdpressError("BAD_ARGUMENT", `a path, a URL, a response or bytes must be given, not ${kindOf(source)}`);
}

function beside(source, name) {
  if (isOnDisk(source) && !/^file:/i.test(source)) return source.replace(/[^/\\]*$/, () => name);
  return new URL(encodeURIComponent(name), new URL(source, globalThis.document?.baseURI ?? globalThis.location?.href));
}

/** The elements of nested arrays, and their shape. */
function flattened(nested, name) {
  const shape = [];
  let data = [nested];
  while (isList(data[0]) && shape.length <= MAX_RANK) {
    const size = data[0].length;
    if (!data.every((row) => isList(row) && row.length === size)) {
      throw new ColdpressError("BAD_SHAPE", `the rows of the input '${name}' differ in length`);
    }
    shape.push(size);
    data = data.flatMap((row) => Array.from(row));
  }
  return { data, shape };
}

/** For elements that came without one, where their count settles it. */
function shapeFor(count, { name, shape }) {
  const free = shape.filter((size) => typeof size !== "number"), fixed = product(shape.filter(Number.isInteger));
  if (free.length ? free.length > 1 || count % fixed !== 0 : count !== fixed) {
    const cause = free.length > 1 ? "so give it as { data, shape }" : `which ${count} elements do not fill`;
    throw new ColdpressError("BAD_SHAPE", `the input '${name}' has the shape (${shape.join(", ")}), ${cause}`);
  }
  return shape.map((size) => (typeof size === "number" ? size : count / fixed));
}

/** Any number is rounded to a float, but an integer's type must hold it exactly. */
function converted(data, { name, dtype }) {
  const Kind = DTYPES[dtype][1];
  const refuse = (what) => {
    throw new ColdpressError("BAD_TYPE", `the input '${name}' must be of ${dtype}, ${what}`);
  };
  if (kindOf(data) === Kind.name && dtype !== "bool") return data;
  if (kindOf(data) === "Float16Array" && dtype === "float16") return new Kind(data.buffer, data.byteOffset, data.length);
  if (dtype.endsWith("float16")) refuse("as a Uint16Array of its bits");
  const result = new Kind(data.length), isFloat = dtype.startsWith("float"), isBig = Kind.name.startsWith("Big");
  for (let index = 0; index < data.length; index++) {
    const value = data[index], type = typeof value;
    if (type !== "number" && type !== "bigint" && type !== "boolean") refuse(`but it holds ${kindOf(value)}`);
    if (isBig && type === "number" && !Number.isSafeInteger(value)) refuse(`which cannot hold ${value}`);
    result[index] = isBig ? BigInt(value) : Number(value);
    if (!isFloat && (result[index] != value || (dtype === "bool" && value > 1))) refuse(`which cannot hold ${value}`);
  }
  return result;
}

function tensorOf(given, wanted) {
  let { data, shape } = isList(given?.data) ? given : { data: isList(given) ? given : [given] };
  if (isList(data[0])) {
    const found = flattened(data, wanted.name);
    [data, shape] = [found.data, shape ?? found.shape];
  }
  data = converted(data, wanted);
  shape ??= given?.dims ?? shapeFor(data.length, wanted);
  const sizes = isList(shape) ? Array.from(shape, Number) : [NaN];
  if (!sizes.every((size) => Number.isSafeInteger(size) && size >= 0) || product(sizes) !== data.length) {
    const message = `the input '${wanted.name}' has ${data.length} elements, so its shape cannot be [${shape}]`;
    throw new ColdpressError("BAD_SHAPE", message);
  }
  return { data, shape: sizes, dtype: wanted.dtype };
}

/** A WebAssembly instance's functions and memory. Growing detaches every view of the memory, so none is kept. */
class Library {
  constructor(exports, label) {
    const ending = "_create_from_memory", found = Object.keys(exports).find((name) => name.endsWith(ending));
    if (!found) throw new ColdpressError("BAD_WEIGHTS", `${label} is not a model that Coldpress exported`);
    this.exports = exports;
    this.prefix = found.slice(0, -ending.length);
    if (this.call("interface_version") !== INTERFACE_VERSION) {
      throw new ColdpressError("BAD_ARGUMENT", `${label} has a later interface than this coldpress.mjs reads`);
    }
  }

  call(name, ...values) {
    return this.exports[`${this.prefix}_${name}`](...values) >>> 0;
  }

  view(Kind, address, count) {
    return new Kind(this.exports.memory.buffer, address, count);
  }

  text(address) {
    const bytes = this.view(Uint8Array, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  allocate(bytes) {
    const address = this.call("allocate", BigInt(bytes));
    if (!address) throw new ColdpressError("NO_MEMORY", `there is no room for ${bytes} more bytes`);
    return address;
  }

  /** The address of a copy. */
  store(array) {
    const address = this.allocate(array.byteLength);
    this.view(Uint8Array, address).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return address;
  }

  check(status, instance) {
    if (status) throw new ColdpressError(STATUSES[status], this.text(this.call("last_error", instance)));
  }
}

/** What `load` gives. `description` has its inputs, outputs and sizes, and for a run its classes and preprocessing. */
class Model {
  #library;
  #instance;

  constructor(library, description, weights) {
    const place = library.allocate(4), start = weights ? library.store(weights) : 0;
    library.check(library.call("create_from_memory", place, start, BigInt(weights?.length ?? 0), 1), 0);
    this.#library = library;
    this.#instance = library.view(Uint32Array, place, 1)[0];
    this.description = description;
  }

  /** The size of its WebAssembly memory, which follows the largest run so far. */
  get memoryBytes() {
    return this.#library?.exports.memory.buffer.byteLength ?? 0;
  }

  /**
   * Each input is `{ data, shape }`, nested arrays, or only its elements if at most one of its sizes is free.
   * Returns a `{ name, dtype, shape, data }` for each output, which belongs to the caller.
   */
  run(...inputs) {
    const library = this.#library, instance = this.#instance, { inputs: wanted, outputs: given } = this.description;
    if (!library) throw new ColdpressError("BAD_ARGUMENT", "the model has been freed");
    if (inputs.length !== wanted.length) {
      const names = wanted.map((each) => each.name).join(", ");
      throw new ColdpressError("BAD_ARGUMENT", `the model takes (${names}), but it was given ${inputs.length} inputs`);
    }
    const tensors = inputs.map((input, index) => tensorOf(input, wanted[index])), held = [];
    const hold = (array) => held[held.push(library.store(array)) - 1];
    try {
      const words = new BigInt64Array(WORDS * (wanted.length + given.length));
      tensors.forEach(({ data, shape, dtype }, index) => {
        const own = words.subarray(WORDS * index);
        own.set(shape.slice(0, MAX_RANK).map(BigInt), SHAPE);
        const fields = { [DTYPE]: DTYPES[dtype][0], [RANK]: shape.length, [BYTES]: data.byteLength, [DATA]: hold(data) };
        for (const word in fields) own[word] = BigInt(fields[word]);
      });
      const ins = hold(words), outs = ins + 8 * WORDS * wanted.length;
      const run = () => library.call("run", instance, ins, wanted.length, outs, given.length);
      let status = run();
      if (STATUSES[status] === "NOT_RESERVED") status = library.call("reserve", instance, ins, wanted.length) || run();
      library.check(status, instance);
      return given.map(({ name, dtype }, index) => {
        const own = Array.from(library.view(BigInt64Array, outs + 8 * WORDS * index, WORDS), Number);
        const bytes = library.view(Uint8Array, own[DATA] >>> 0, own[BYTES]).slice();
        return { name, dtype, shape: own.slice(SHAPE, SHAPE + own[RANK]), data: new DTYPES[dtype][1](bytes.buffer) };
      });
    } finally {
      for (const address of held) library.call("release", address);
    }
  }

  /** Lets its memory go at the next garbage collection, even if the model is still referred to. */
  free() {
    this.#library?.call("free", this.#instance);
    this.#library = undefined;
  }
}
if (Symbol.dispose) Model.prototype[Symbol.dispose] = Model.prototype.free;

async function compiled(source, label) {
  if (source instanceof WebAssembly.Module) return source;
  const bytes = await bytesOf(source);
  return WebAssembly.compile(bytes).catch((cause) => {
    const message = `${label} is damaged or is not WebAssembly, or SIMD is not supported here (${cause.message})`;
    throw new ColdpressError("BAD_WEIGHTS", message, { cause });
  });
}

/**
 * `source` is a path (in Node), a URL, a Response, a Blob, bytes or a WebAssembly.Module. If the model's weights are in a
 * file of their own, that is looked for beside it, unless it is given as `weights` in one of the same ways.
 */
async function load(source, { weights } = {}) {
  source = await source;
  const label = isNamed(source) ? String(source).slice(0, 300) : "the file", module = await compiled(source, label);
  const { exports } = WebAssembly.Module.imports(module).length ? { exports: {} } : await WebAssembly.instantiate(module);
  const library = new Library(exports, label), description = JSON.parse(library.text(library.call("description")));
  const file = description.weights.file, place = isNamed(source) ? source : source?.url;
  if (file && !weights && place) {
    weights = await bytesOf(beside(place, file)).catch((cause) => {
      throw new ColdpressError("BAD_WEIGHTS", `the weights, ${file}, cannot be read (${cause.message})`, { cause });
    });
  }
  return new Model(library, description, weights && (await bytesOf(weights)));
}

export { ColdpressError, load };
