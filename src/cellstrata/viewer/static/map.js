// The slide, its overview and the scale bar. A place is [x, y] in the slide's pixels.

export const TILE = 512;
const MAX_ZOOM = 3;
const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });

export const toMap = ([x, y]) => L.latLng(y, x);
export const toSlide = ({ lng, lat }) => [lng, lat];
export const boundsOf = ([left, top, right, bottom]) => L.latLngBounds([top, left], [bottom, right]);

export function showSlide(address, { bounds, mpp }) {
  const frame = boundsOf(bounds);
  const tiling = { tileSize: TILE, bounds: frame, noWrap: true, minZoom: -16, maxZoom: MAX_ZOOM };
  const pictures = () => L.tileLayer(`${address}/picture/{z}/{x}/{y}`, { ...tiling, maxNativeZoom: 0 });
  const plain = { crs, minZoom: -16, attributionControl: false };

  const map = L.map("map", { ...plain, maxZoom: MAX_ZOOM, zoomSnap: 0.5, doubleClickZoom: false });
  map.fitBounds(frame).setMinZoom(map.getZoom() - 1).setMaxBounds(frame.pad(0.6));
  pictures().addTo(map);

  const still = { dragging: false, scrollWheelZoom: false, doubleClickZoom: false, keyboard: false };
  const panel = document.getElementById("overview");
  const [width, height] = [bounds[2] - bounds[0], bounds[3] - bounds[1]];
  panel.style.width = `${Math.max(40, 190 * Math.min(1, width / height))}px`;
  panel.style.height = `${Math.max(40, 190 * Math.min(1, height / width))}px`;
  const overview = L.map(panel, { ...plain, ...still, zoomSnap: 0, zoomControl: false });
  pictures().addTo(overview.fitBounds(frame));
  const seen = L.rectangle(frame, { color: "#e0261a", weight: 2, fill: false }).addTo(overview);
  overview.on("click", (event) => map.panTo(event.latlng));

  map.on("move zoomend", () => {
    seen.setBounds(map.getBounds());
    drawScale(mpp / 2 ** map.getZoom());
  });
  map.fire("move");
  return { map, tiling };
}

function drawScale(micronsPerPixel) {
  const most = 160 * micronsPerPixel;
  const power = 10 ** Math.floor(Math.log10(most));
  const microns = [5, 2, 1].map((step) => step * power).find((length) => length <= most);
  const bar = document.getElementById("scale");
  bar.style.width = `${microns / micronsPerPixel}px`;
  bar.textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
}
