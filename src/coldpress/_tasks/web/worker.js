// Runs the model off the page's thread. It follows the binding and pixels.js, and answers each message in turn.

const SHOWN_CLASSES = 5;
let model, settings;

function decoded(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const characters = atob(text), bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return bytes;
}

function likeliest(scores) {
  const most = scores.reduce((a, b) => Math.max(a, b));
  const weights = Array.from(scores, (score) => (settings.gives_probabilities ? score : Math.exp(score - most)));
  const whole = weights.reduce((a, b) => a + b);
  if (!Number.isFinite(whole)) throw new Error("its scores are not finite numbers");
  const classes = weights.map((weight, index) => ({ index, probability: weight / whole }));
  return classes.sort((a, b) => b.probability - a.probability).slice(0, SHOWN_CLASSES);
}

const actions = {
  async start(given, parts) {
    settings = given;
    const bytes = parts.map(decoded), whole = new Uint8Array(bytes.reduce((size, part) => size + part.length, 0));
    bytes.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
    model = await load(whole);
  },

  classify(image) {
    const input = prepared(image, settings.form);
    return { classes: likeliest(model.run(input)[0].data), picture: fromTensor(input, settings.form) };
  },

  paint(image, size) {
    try {
      return { picture: fromTensor(model.run(prepared(image, settings.form, size))[0], settings.form) };
    } catch (error) {
      // Some networks take only squares, say. The size that it was exported at is known to work.
      if (size && error.code === "BAD_SHAPE") return actions.paint(image);
      throw error;
    }
  },
};

onmessage = async ({ data: [action, ...given] }) => {
  try {
    const start = performance.now(), result = await actions[action](...given);
    postMessage({ ...result, milliseconds: performance.now() - start }, result ? [result.picture.data.buffer] : []);
  } catch (error) {
    postMessage({ error: error.message });
  }
};
