// What the pointer does. `actions` carries it out.

import { toMap, toSlide } from "./map.js";

const HINTS = {
  select: "Click a nucleus or a region. A class's key changes it. Drag a region's handles; right-click removes one.",
  add: "Click in a nucleus to outline it, in the chosen class.",
  erase: "Click a nucleus to delete it.",
  lasso: "Drag around nuclei, then press a class's key or Delete. Hold Space to move.",
  region: "Click corners or drag along the border; Enter or a double click closes it. Hold Space to move.",
  check: "Drag a box in which all is right: training then uses such boxes only. Hold Space to move.",
};
const DRAWN = ["lasso", "region", "check"];
const MIN_STEP_PX = 7;
const SKETCH = { color: "#111", weight: 2, dashArray: "5 4", fillOpacity: 0.1, interactive: false };

export class Tools {
  places = [];
  isPressed = false;
  isPanning = false;

  constructor(map, actions) {
    Object.assign(this, { map, actions, sketch: L.polygon([], SKETCH).addTo(map) });
    map.on("click", ({ latlng }) => actions[this.name]?.click?.(toSlide(latlng)));
    map.on("mousedown", (event) => this.press(event));
    map.on("mousemove", (event) => this.move(event));
    map.on("dblclick", () => this.close());
    addEventListener("mouseup", () => this.release());
    for (const button of document.querySelectorAll("[data-tool]")) {
      button.onclick = () => this.use(button.dataset.tool);
    }
    this.use("select");
  }

  use(name) {
    this.name = name;
    this.cancel();
    this.pan(false);
    this.actions.deselect();
    for (const button of document.querySelectorAll("[data-tool]")) {
      button.ariaPressed = button.dataset.tool === name;
    }
    document.getElementById("hint").textContent = HINTS[name];
  }

  pan(isPanning) {
    this.isPanning = isPanning;
    this.map.dragging[this.isDrawing ? "disable" : "enable"]();
    this.map.getContainer().classList.toggle("drawing", this.name !== "select" && !isPanning);
  }

  get isDrawing() {
    return DRAWN.includes(this.name) && !this.isPanning;
  }

  press(event) {
    this.isPressed = this.isDrawing && event.originalEvent.button === 0;
    if (this.isPressed) this.move(event);
  }

  move({ latlng }) {
    const [place, last] = [toSlide(latlng), this.places.at(-1)];
    const step = last && Math.hypot(place[0] - last[0], place[1] - last[1]) * 2 ** this.map.getZoom();
    if (this.isPressed && this.name === "check" && last) this.places[1] = place;
    else if (this.isPressed && (!last || step >= MIN_STEP_PX)) this.places.push(place);
    if (!this.places.length) return;
    const [x, y] = this.places[0];
    const box = [[x, y], [place[0], y], place, [x, place[1]]];
    this.sketch.setLatLngs((this.name === "check" ? box : [...this.places, place]).map(toMap));
  }

  release() {
    if (this.isPressed && this.name !== "region") this.close();
    this.isPressed = false;
  }

  close() {
    if (this.places.length >= (this.name === "check" ? 2 : 3)) this.actions[this.name].close(this.places);
    this.cancel();
  }

  cancel() {
    this.places = [];
    this.isPressed = false;
    this.sketch.setLatLngs([]);
  }
}
