// A canvas to draw on. Strokes are kept as points from 0 to 1, so that they can be drawn again as the model likes them.

const PEN = 0.09, FILLED = 20 / 28; // of the side. MNIST's digits fill 20 pixels of 28, round their centre of mass.

function trace(context, strokes, colour, width) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  for (const stroke of strokes) {
    context.moveTo(stroke[0][0] - 1e-4, stroke[0][1]); // so that a tap leaves a dot
    for (const [x, y] of stroke) context.lineTo(x, y);
  }
  context.stroke();
}

class Pad {
  strokes = [];

  constructor(canvas, changed) {
    this.canvas = canvas;
    let pointer;
    const extend = (event) => {
      const { left, top, width, height } = canvas.getBoundingClientRect();
      const point = [(event.clientX - left) / width, (event.clientY - top) / height];
      this.strokes.at(-1)?.push(point.map((x) => Math.min(Math.max(x, 0), 1)));
      this.show();
      if (this.strokes.length) changed();
    };
    canvas.onpointerdown = (event) => {
      if (event.button || !event.isPrimary) return;
      canvas.setPointerCapture((pointer = event.pointerId));
      this.strokes.push([]);
      extend(event);
    };
    canvas.onpointermove = (event) => event.pointerId === pointer && extend(event);
    canvas.onpointerup = canvas.onpointercancel = () => (pointer = undefined);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.show();
  }

  clear() {
    this.strokes = [];
    this.show();
  }

  show() {
    const context = this.canvas.getContext("2d");
    context.setTransform(this.canvas.width, 0, 0, this.canvas.height, 0, 0);
    context.clearRect(0, 0, 1, 1);
    trace(context, this.strokes, getComputedStyle(this.canvas).color, 0.6 * PEN);
    this.canvas.classList.toggle("empty", !this.strokes.length);
  }

  /** The drawing in the middle of a square picture, at the usual size, however small or far to one side it was made. */
  framed(isOnWhite, side = 140) {
    const context = Object.assign(document.createElement("canvas"), { width: side, height: side }).getContext("2d", {
      willReadFrequently: true,
    });
    const points = this.strokes.flat();
    const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
      [Math.min, Math.max].map((pick) => points.reduce((found, point) => pick(found, point[axis]), points[0][axis])),
    );
    const scale = (FILLED - PEN) / Math.max(right - left, bottom - top, 0.05), zoom = side * scale;
    const drawn = (x, y, ground, ink) => {
      context.resetTransform();
      context.fillStyle = ground;
      context.fillRect(0, 0, side, side);
      context.setTransform(zoom, 0, 0, zoom, x - (zoom * (left + right)) / 2, y - (zoom * (top + bottom)) / 2);
      trace(context, this.strokes, ink, PEN / scale);
      return context.getImageData(0, 0, side, side);
    };
    const { data } = drawn(side / 2, side / 2, "#000", "#fff");
    let mass = 0, across = 0, down = 0;
    for (let at = 0; at < side * side; at++) {
      mass += data[4 * at];
      across += data[4 * at] * ((at % side) + 0.5);
      down += data[4 * at] * (Math.floor(at / side) + 0.5);
    }
    const middle = [across, down].map((moment) => (mass ? side - moment / mass : side / 2));
    return drawn(...middle, ...(isOnWhite ? ["#fff", "#000"] : ["#000", "#fff"]));
  }
}
