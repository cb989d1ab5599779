// The result, on canvas tiles: outlines when near, then dots, and density when far.

import { TILE } from "./map.js";
import { ask } from "./server.js";

const SUBPIXELS = 8;
const SHARPNESS = 2;
const DENSE_PER_MM2 = 6000;

export const Overlay = L.GridLayer.extend({
  // `look` has the colours, what is hidden and what is selected.
  initialize(address, look, options) {
    L.setOptions(this, { ...options, updateWhenZooming: false, keepBuffer: 1 });
    Object.assign(this, { address, look, canvases: new Set() });
    this.on("tileunload", ({ tile }) => {
      tile.request.abort();
      this.canvases.delete(tile);
    });
  },

  createTile(place, done) {
    const canvas = Object.assign(document.createElement("canvas"), { place });
    canvas.width = canvas.height = TILE * SHARPNESS;
    this.canvases.add(canvas);
    this.fill(canvas).then(() => done(null, canvas));
    return canvas;
  },

  async fill(canvas) {
    const { x, y, z } = canvas.place;
    canvas.request?.abort();
    const { signal } = (canvas.request = new AbortController());
    try {
      canvas.content = await ask(`${this.address}/overlay/${z}/${x}/${y}`, null, signal);
      paint(canvas, this.look);
    } catch (error) {
      if (!signal.aborted) this.fire("failure", { error });
    }
  },

  // In place, since Leaflet's own redraw would blink.
  reload() {
    return Promise.all([...this.canvases].map((canvas) => this.fill(canvas)));
  },

  repaint() {
    for (const canvas of this.canvases) paint(canvas, this.look);
  },
});

function paint(canvas, look) {
  if (!canvas.content) return;
  const { regions, objects, dots, density } = canvas.content;
  const pen = canvas.getContext("2d");
  pen.reset();
  if (density) paintDensity(pen, density, look.classes);
  pen.scale(SHARPNESS / SUBPIXELS, SHARPNESS / SUBPIXELS);
  pen.lineJoin = "round";
  paintShapes(pen, regions, look.layers, new Set(), { width: 2, tint: 0.1 });
  if (dots) paintDots(pen, dots, look.classes);
  if (objects) {
    const selected = new Set(look.selection.table === "objects" ? look.selection.ids : []);
    const width = 1.3 + 0.35 * Math.max(0, canvas.place.z);
    paintShapes(pen, objects, look.classes, selected, { width, tint: 0 });
  }
}

function paintShapes(pen, { ids, classes, owners, lengths, packed }, legend, selected, style) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const vertices = new Float32Array(bytes.buffer);
  const paths = ids.map(() => new Path2D());
  let at = 0;
  owners.forEach((owner, ring) => {
    paths[owner].moveTo(vertices[at], vertices[at + 1]);
    for (const end = at + 2 * lengths[ring]; at < end; at += 2) {
      paths[owner].lineTo(vertices[at], vertices[at + 1]);
    }
  });
  paths.forEach((path, row) => {
    if (legend.hidden.has(classes[row])) return;
    const [colour, isSelected] = [legend.colour(classes[row]).join(" "), selected.has(ids[row])];
    if (isSelected || style.tint) {
      pen.fillStyle = `rgb(${colour} / ${isSelected ? 0.45 : style.tint})`;
      pen.fill(path, "evenodd");
    }
    pen.strokeStyle = isSelected ? "white" : `rgb(${colour})`;
    pen.lineWidth = (style.width + isSelected) * SUBPIXELS;
    pen.stroke(path);
  });
}

function paintDots(pen, dots, legend) {
  const side = 3 * SUBPIXELS;
  for (const [name, places] of Object.entries(dots)) {
    if (legend.hidden.has(name)) continue;
    pen.fillStyle = `rgb(${legend.colour(name).join(" ")})`;
    for (let at = 0; at < places.length; at += 2) {
      pen.fillRect(places[at] - side / 2, places[at + 1] - side / 2, side, side);
    }
  }
}

// A cell has the colour of its commonest class, and is the more opaque the denser it is.
function paintDensity(pen, { side, mm2, counts }, legend) {
  const shown = Object.entries(counts).filter(([name]) => !legend.hidden.has(name));
  const image = new ImageData(side, side);
  for (let cell = 0; cell < side * side; cell++) {
    let [total, most] = [0, 0];
    for (const [name, ofClass] of shown) {
      total += ofClass[cell];
      if (ofClass[cell] > most) {
        most = ofClass[cell];
        image.data.set(legend.colour(name), 4 * cell);
      }
    }
    image.data[4 * cell + 3] = 150 * Math.min(1, Math.sqrt(total / mm2 / DENSE_PER_MM2));
  }
  const small = new OffscreenCanvas(side, side);
  small.getContext("2d").putImageData(image, 0, 0);
  pen.drawImage(small, 1, 1, side - 2, side - 2, 0, 0, TILE * SHARPNESS, TILE * SHARPNESS);
}
