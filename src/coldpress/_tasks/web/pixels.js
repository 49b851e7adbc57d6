// What `pictures/preprocessing.py` does with Pillow. A picture is { width, height, channels, data }, with bytes by rows.

const DARK = 64, LIGHT = 144; // mean brightness of a border
const WEIGHT_BITS = 22; // a filter's weights are rounded as Pillow's are, so that the two agree

const blank = (width, height, channels) => ({
  width, height, channels, data: new Uint8ClampedArray(width * height * channels),
});
const brightness = (red, green, blue) => (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;

/** From a canvas's RGBA. What is transparent turns white, but a drawing goes on whichever of black and white shows it. */
function flattened({ width, height, data }, channels) {
  let ink = 0, cover = 0;
  for (let at = 0; at < data.length; at += 4) {
    ink += brightness(data[at], data[at + 1], data[at + 2]) * data[at + 3];
    cover += data[at + 3];
  }
  const ground = ink / Math.max(cover, 1) < (channels === 1 ? 64 : 224) ? 255 : 0;
  const result = blank(width, height, channels), out = result.data;
  const over = (at, alpha) => (alpha === 255 ? data[at] : Math.round(ground + ((data[at] - ground) * alpha) / 255));
  for (let at = 0, goal = 0; at < data.length; at += 4) {
    const alpha = data[at + 3], red = over(at, alpha), green = over(at + 1, alpha), blue = over(at + 2, alpha);
    if (channels === 1) out[goal++] = brightness(red, green, blue);
    else (out[goal++] = red), (out[goal++] = green), (out[goal++] = blue);
  }
  return result;
}

/** Each row's part from `start` to `stop`, as a column of `size`. The filter is a triangle that widens when shrinking. */
function rowsAsColumns({ width, height, channels, data }, size, start, stop) {
  const result = blank(height, size, channels), out = result.data;
  const step = Math.fround(stop - start) / size, reach = Math.max(step, 1);
  for (let place = 0; place < size; place++) {
    const centre = start + (place + 0.5) * step, first = Math.max(Math.trunc(centre - reach + 0.5), 0);
    const count = Math.min(Math.trunc(centre + reach + 0.5), width) - first;
    const shares = new Float64Array(count).map((_, n) => Math.max(1 - Math.abs(first + n + 0.5 - centre) / reach, 0));
    const whole = shares.reduce((a, b) => a + b, 0);
    const weights = Int32Array.from(shares, (share) => 0.5 + (share / whole) * (1 << WEIGHT_BITS));
    for (let row = 0, goal = place * height * channels; row < height; row++) {
      for (let channel = 0; channel < channels; channel++) {
        let total = 1 << (WEIGHT_BITS - 1);
        for (let n = 0, at = (row * width + first) * channels + channel; n < count; n++, at += channels) {
          total += data[at] * weights[n];
        }
        out[goal++] = total >> WEIGHT_BITS;
      }
    }
  }
  return result;
}

/** Without a margin of `left` and `top` on both sides. */
function resized(picture, width, height, left = 0, top = 0) {
  if (width === picture.width && height === picture.height && !left && !top) return picture;
  const turned = rowsAsColumns(picture, width, Math.fround(left), Math.fround(picture.width - left));
  return rowsAsColumns(turned, height, Math.fround(top), Math.fround(picture.height - top));
}

const roundedToEven = (x) => (x % 2 === 0.5 ? Math.floor(x) : Math.round(x));

/** The middle `crop` of it; or with none, the whole stretched to fit. */
function cut(picture, width, height, crop) {
  if (crop === null) return resized(picture, width, height);
  const shrink = Math.ceil(Math.max(width, height) / Math.min(crop, 0.875)) / Math.min(picture.width, picture.height);
  if (shrink < 1) picture = resized(picture, ...[picture.width, picture.height].map((x) => roundedToEven(x * shrink)));
  const scale = crop * Math.min(picture.width / width, picture.height / height);
  const margin = (whole, part) => Math.max(whole - scale * part, 0) / 2;
  return resized(picture, width, height, margin(picture.width, width), margin(picture.height, height));
}

/** MNIST is light ink on black, and people draw dark on white. */
function withUsualGround(picture, usual) {
  const { width, height, channels, data } = picture;
  if (channels !== 1) return picture;
  let across = 0, down = 0;
  for (let x = 0; x < width; x++) across += data[x] + data[(height - 1) * width + x];
  for (let y = 0; y < height; y++) down += data[y * width] + data[y * width + width - 1];
  const border = (across / width + down / height) / 4;
  const isOpposite = (usual < DARK && border > LIGHT) || (usual > 255 - DARK && border < 255 - LIGHT);
  return isOpposite ? { ...picture, data: data.map((value) => 255 - value) } : picture;
}

/** For each colour of a picture: where the model has its first value, how far apart the others are, and their scale. */
function planes({ width, height, channels }, form) {
  return Array.from({ length: channels }, (_, colour) => {
    const own = form.bgr ? channels - 1 - colour : colour;
    const [mean, std] = [form.mean, form.std].map((each) => each[own] ?? each[0] ?? each);
    return form.channels_last ? [own, channels, mean, std] : [own * width * height, 1, mean, std];
  });
}

function asTensor(picture, form) {
  const { width, height, channels, data } = picture, values = new Float32Array(data.length);
  planes(picture, form).forEach(([first, step, mean, std], colour) => {
    for (let at = colour, goal = first; at < data.length; at += channels, goal += step) {
      values[goal] = (data[at] - mean) / std;
    }
  });
  return { data: values, shape: form.channels_last ? [1, height, width, channels] : [1, channels, height, width] };
}

/** As a canvas's RGBA, from values on the same scale as the model's input. */
function fromTensor({ data, shape }, form) {
  const [channels, height, width] = form.channels_last ? [shape[3], shape[1], shape[2]] : shape.slice(1);
  const result = blank(width, height, 4), out = result.data.fill(255), found = planes({ width, height, channels }, form);
  for (let colour = 0; colour < 3; colour++) {
    const [first, step, mean, std] = found[colour % channels];
    for (let goal = colour, at = first; goal < out.length; goal += 4, at += step) out[goal] = data[at] * std + mean;
  }
  return result;
}

/** What the model takes, from a canvas's RGBA. */
function prepared(image, form, [width, height] = [form.shape[2], form.shape[1]]) {
  return asTensor(withUsualGround(cut(flattened(image, form.shape[0]), width, height, form.crop), form.border), form);
}
