// Handles on a selected region: drag one to move it, right-click to remove it.

import { toMap, toSlide } from "./map.js";

const MOST_HANDLES = 400;
const MIN_GAP_PX = 28;

export class Reshaper {
  parts = null;

  constructor(map, onChange) {
    Object.assign(this, { map, onChange, handles: L.layerGroup().addTo(map) });
    this.outline = L.polygon([], { color: "white", weight: 3, fill: false, interactive: false });
    this.outline.addTo(map);
    map.on("moveend", () => this.drawHandles());
  }

  show(parts) {
    this.parts = parts;
    this.drawOutline();
    this.drawHandles();
  }

  drawOutline() {
    this.outline.setLatLngs((this.parts ?? []).map((part) => part.map((ring) => ring.map(toMap))));
  }

  drawHandles() {
    this.handles.clearLayers();
    const [view, zoom] = [this.map.getBounds(), 2 ** this.map.getZoom()];
    const seen = (this.parts ?? [])
      .flat()
      .flatMap((ring) => ring.map((place, index) => ({ ring, place, index })))
      .filter(({ place }) => view.contains(toMap(place)));
    if (seen.length > MOST_HANDLES) return;
    for (const { ring, place, index } of seen) {
      this.addHandle(place, "handle", ring, index).on("contextmenu", () => {
        if (ring.length > 3) this.finish(ring.splice(index, 1));
      });
      const next = ring[(index + 1) % ring.length];
      if (Math.hypot(next[0] - place[0], next[1] - place[1]) * zoom > MIN_GAP_PX) {
        const middle = [(place[0] + next[0]) / 2, (place[1] + next[1]) / 2];
        const handle = this.addHandle(middle, "handle between", ring, index + 1);
        handle.on("dragstart", () => ring.splice(index + 1, 0, middle));
      }
    }
  }

  addHandle(place, className, ring, index) {
    const icon = L.divIcon({ className, iconSize: [11, 11] });
    return L.marker(toMap(place), { icon, draggable: true, keyboard: false })
      .on("drag", ({ latlng }) => {
        ring[index] = toSlide(latlng);
        this.drawOutline();
      })
      .on("dragend", () => this.finish())
      .addTo(this.handles);
  }

  finish() {
    this.onChange(this.parts);
    this.show(this.parts);
  }
}
