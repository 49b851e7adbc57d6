// The page: where pictures come from, and how answers are shown. It follows pad.js.

const $ = (id) => document.getElementById(id);
const settings = JSON.parse($("settings").textContent), isPainter = settings.kind === "painter";
const LONGEST_SIDE = 4096; // a larger picture is shrunk by the browser first
const CAMERA_SIDE = 256, PHOTO_SIDE = 768;

const worker = new Worker(URL.createObjectURL(new Blob([$("worker").textContent], { type: "text/javascript" })));
let turn = Promise.resolve();

function ask(message, transfer = []) {
  const answer = () =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
      worker.onerror = (event) => reject(new Error(event.message ?? "its worker did not start"));
      worker.postMessage(message, transfer);
    });
  return (turn = turn.then(answer, answer));
}

function say(text, isError = false) {
  $("status").textContent = isError ? "" : text;
  $("error").textContent = isError ? text : "";
}

function put(canvas, { width, height, data }) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(new ImageData(data, width, height), 0, 0);
}

function showClasses(classes) {
  classes.forEach(({ index, probability }, place) => {
    const row = $("classes").children[place] ?? $("classes").appendChild($("class").content.firstChild.cloneNode(true));
    const [name, share, bar] = row.children;
    name.textContent = settings.classes?.[index] ?? `Class ${index}`;
    share.textContent = `${(100 * probability).toFixed(1)}%`;
    bar.firstChild.style.width = `${100 * probability}%`;
  });
}

const scratch = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

/** Its middle, in the proportions of `width` by `height`, at that size. */
function pixelsOf(source, [fullWidth, fullHeight], [width, height]) {
  const scale = Math.min(fullWidth / width, fullHeight / height), part = [scale * width, scale * height];
  Object.assign(scratch.canvas, { width, height });
  scratch.imageSmoothingQuality = source instanceof ImageBitmap ? "high" : "low";
  scratch.drawImage(source, (fullWidth - part[0]) / 2, (fullHeight - part[1]) / 2, ...part, 0, 0, width, height);
  return scratch.getImageData(0, 0, width, height);
}

const within = (size, longest) => size.map((side) => Math.max(Math.round(side * Math.min(longest / Math.max(...size), 1)), 1));

/** The width and height that a painter is to work at. */
function paintedSize(size) {
  if (!settings.sides) return [settings.form.shape[2], settings.form.shape[1]];
  const wanted = within(size, Number($("size").value));
  return settings.sides.map(({ least, most, step }, axis) =>
    Math.min(least + step * Math.max(Math.round((wanted[axis] - least) / step), 0), most),
  );
}

function requestFor(source, size, goal = size) {
  if (!isPainter) return ["classify", pixelsOf(source, size, within(size, LONGEST_SIDE))];
  goal = paintedSize(goal);
  return ["paint", pixelsOf(source, size, goal), goal];
}

// One source is current at a time. An answer for an earlier one is dropped, and only the latest request waits its turn.
let current = {}, waiting, ready;

function switchTo(kind, more = {}) {
  current.stream?.getTracks().forEach((track) => track.stop());
  current.bitmap?.close();
  if (isPainter && kind !== current.kind) $("size").value = kind === "camera" ? CAMERA_SIDE : PHOTO_SIDE;
  if (kind !== "pad") pad.clear();
  document.body.dataset.source = kind;
  document.body.classList.remove("answered", "mirrored");
  $("camera").textContent = kind === "camera" ? "Stop the camera" : "Use the camera";
  $("draw").textContent = kind === "pad" ? "Clear" : "Draw";
  $("speed").textContent = "";
  $("save").disabled = true;
  say("");
  return (current = { kind, ...more });
}

/** Shows the model's answer, and returns it unless something newer has overtaken it. */
async function answer(source, request) {
  waiting = request;
  await Promise.allSettled([ready, turn]);
  if (waiting !== request || source !== current) return undefined;
  try {
    await ready;
    const message = request(), result = await ask(message, [message[1].data.buffer]);
    if (source !== current) return undefined;
    put($(isPainter ? "painting" : "seen"), result.picture);
    if (!isPainter) showClasses(result.classes);
    document.body.classList.add("answered");
    $("save").disabled = false;
    return result;
  } catch (error) {
    if (source === current) say(`The model could not run: ${error.message}`, true);
    return undefined;
  }
}

async function answerOnce(source, request) {
  const result = await answer(source, request);
  if (!result) return;
  $("speed").textContent = `${result.picture.width}×${result.picture.height} in ${Math.ceil(result.milliseconds)} ms`;
  say(isPainter ? "Painted." : `Most likely: ${$("classes").firstChild.firstChild.textContent}`);
}

function answerPhoto(source) {
  say("Working…");
  return answerOnce(source, () => requestFor(source.bitmap, [source.bitmap.width, source.bitmap.height]));
}

async function openFile(file) {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => undefined);
  if (!bitmap) return say(`${file.name} is not a picture that this browser can read. Try a PNG or a JPEG.`, true);
  const [width, height] = within([bitmap.width, bitmap.height], 1024), source = switchTo("photo", { bitmap });
  Object.assign($("photo"), { width, height }).getContext("2d").drawImage(bitmap, 0, 0, width, height);
  return answerPhoto(source);
}

async function film(source, video) {
  const onFrame = video.requestVideoFrameCallback?.bind(video) ?? requestAnimationFrame, times = [];
  const nextFrame = () => new Promise((resolve) => onFrame(resolve));
  const request = () => requestFor(video, [video.videoWidth, video.videoHeight], [LONGEST_SIDE, LONGEST_SIDE]);
  for (let coming = nextFrame(); ; ) {
    await coming;
    coming = nextFrame(); // one that arrives while the model works is taken at once
    const result = await answer(source, request);
    if (!result) return;
    times.push(performance.now());
    while (times.length > 2 && times.at(-1) - times[1] > 2000) times.shift();
    const rate = (1000 * (times.length - 1)) / (times.at(-1) - times[0]), { width, height } = result.picture;
    if (times.length > 1) $("speed").textContent = `${width}×${height} at ${rate.toFixed(1)} frames a second`;
  }
}

async function toggleCamera() {
  if (current.kind === "camera") return switchTo(settings.has_pad ? "pad" : "none");
  if (!navigator.mediaDevices) return say("A browser gives the camera only to pages on https, localhost or disk.", true);
  const source = switchTo("camera"), video = $("video");
  try {
    const wanted = { facingMode: isPainter ? "user" : "environment", frameRate: 30 };
    source.stream = await navigator.mediaDevices.getUserMedia({ video: wanted });
    const [track] = source.stream.getTracks();
    if (source !== current) return track.stop();
    track.onended = () => source === current && toggleCamera();
    document.body.classList.toggle("mirrored", isPainter && track.getSettings().facingMode !== "environment");
    video.srcObject = source.stream;
    await video.play();
  } catch (error) {
    if (source !== current) return undefined;
    toggleCamera();
    return say(`The camera could not be used: ${error.message || error.name}`, true);
  }
  return film(source, video);
}

const pad = new Pad($("pad"), () => answerOnce(current, () => ["classify", pad.framed(settings.form.border > 128)]));

function takeFile(event, { files }) {
  if (event.type === "drop" || files.length) event.preventDefault();
  document.body.classList.remove("dragging");
  if (files.length) openFile(files[0]);
  else if (event.type === "drop") say("Drop a picture's file. This page cannot fetch a link.", true);
}

document.ondrop = (event) => takeFile(event, event.dataTransfer);
document.onpaste = (event) => takeFile(event, event.clipboardData);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dragging"));
document.ondragleave = () => document.body.classList.remove("dragging");
$("choose").onclick = $("hint").onclick = () => $("file").click();
$("file").onchange = (event) => (takeFile(event, event.target), (event.target.value = ""));
$("camera").onclick = toggleCamera;
$("draw").onclick = () => (switchTo("pad"), pad.clear());
$("size").onchange = () => current.kind === "photo" && answerPhoto(current);
$("save").onclick = () =>
  $("painting").toBlob((blob) => {
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: "painted.png" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });

document.body.classList.add(settings.kind);
$("draw").hidden = !settings.has_pad;
$("sizing").hidden = !settings.sides;
switchTo(settings.has_pad ? "pad" : "none");
say("Loading the model…");

// The model comes last in the file, so the page is usable while it arrives.
ready = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve)).then(() => {
  const parts = Array.from(document.querySelectorAll("script.model"), (part) => (part.remove(), part.textContent));
  return ask(["start", settings, parts]);
});
ready.then(
  () => $("status").textContent.startsWith("Loading") && say("Ready."),
  (error) => say(`The model could not be loaded: ${error.message}`, true),
);
