// Links the charts and the tables: hovering shows a layer everywhere, and clicking keeps it shown.
"use strict";

const all = (selector) => Array.from(document.querySelectorAll(selector));
const rows = all("#layers tr[data-layer]");
const scroller = document.querySelector("#layers .scroller");
const byTime = document.getElementById("by-time");
const zoom = document.getElementById("zoom");
const columns = rows.length + 1;
const times = [document.body.dataset.inputUs, ...rows.map((row) => row.dataset.us)].map(Number);
const totalMs = times.reduce((a, b) => a + b) / 1000 || 1;
let edges = [];
let view = { left: 0, width: columns };
let shown = null;
let pinned = null;

// Column 0 is the input's arrival, so layer n lies between edges n + 1 and n + 2.
function layOut() {
  edges = [0];
  for (const us of times) edges.push(edges.at(-1) + (byTime.checked ? (us / 1000 / totalMs) * columns : 1));
  for (const mark of all("svg .mark")) {
    const inset = mark.classList.contains("block") || byTime.checked ? 0 : 0.1;
    stretch(mark, Number(mark.dataset.first), Number(mark.dataset.last), inset);
  }
  frame();
  show(shown);
}

// Zooms in on the layer that was clicked, down to a few columns.
function frame() {
  const width = columns * Math.min(8 / columns, 0.25) ** Number(zoom.value);
  const middle = pinned === null ? view.left + view.width / 2 : (edges[pinned + 1] + edges[pinned + 2]) / 2;
  view = { left: Math.min(Math.max(middle - width / 2, 0), columns - width), width };
  for (const chart of all("svg")) Object.assign(chart.viewBox.baseVal, { x: view.left, width });
  labelSteps();
}

function labelSteps() {
  const [scale, offset, unit] = byTime.checked ? [totalMs / columns, 0, " ms"] : [1, 1.5, ""];
  const least = Math.max((view.width * scale) / (unit ? 7 : 12), unit ? 0 : 1);
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
  const labels = [];
  for (let n = Math.max(Math.ceil(((view.left - offset) * scale) / step), 0); ; n++) {
    const share = ((n * step) / scale + offset - view.left) / view.width;
    if (!(share <= 1)) break;
    const label = document.createElement("span");
    label.textContent = Number((n * step).toPrecision(8)) + unit;
    label.style.left = `${100 * share}%`;
    labels.push(label);
  }
  document.getElementById("steps").replaceChildren(...labels);
}

function stretch(rect, first, last, inset = 0) {
  rect.setAttribute("x", edges[first + 1] + inset);
  rect.setAttribute("width", edges[last + 2] - edges[first + 1] - 2 * inset);
}

function show(layer) {
  shown = layer;
  document.body.classList.toggle("focused", layer !== null);
  for (const element of all(".lit, .written, .read, .pinned")) {
    element.classList.remove("lit", "written", "read", "pinned");
  }
  for (const detail of all("#details > :not([hidden])")) detail.hidden = true;
  document.getElementById(`detail-${layer ?? "none"}`).hidden = false;
  for (const row of all(`tr[data-layer="${pinned}"]`)) row.classList.add("pinned");
  for (const row of all(`tr[data-layer="${layer}"]`)) row.classList.add("lit");
  for (const mark of all(`.mark[data-writer="${layer}"]`)) mark.classList.add("written");
  for (const mark of all(`.mark[data-readers~="${layer}"]`)) mark.classList.add("read");
  for (const cursor of all("svg .cursor")) {
    if (layer === null) cursor.setAttribute("width", 0);
    else stretch(cursor, layer, layer);
  }
}

// Scrolls the table alone: scrollIntoView would move the page under the pointer.
function reveal(layer) {
  const row = rows[layer];
  if (!row) return;
  const top = row.offsetTop - scroller.scrollTop;
  if (top < 40 || top > scroller.clientHeight - 40) {
    scroller.scrollTop = row.offsetTop - scroller.clientHeight / 2;
  }
}

// A block stands for the layer that wrote it; anywhere else in a chart, the column decides.
function layerAt(event) {
  const row = event.target.closest("tr[data-layer]");
  if (row) return Number(row.dataset.layer);
  if (event.target.matches(".block")) return Number(event.target.dataset.writer);
  const chart = event.target.closest("svg");
  if (!chart) return null;
  const box = chart.getBoundingClientRect();
  const x = view.left + ((event.clientX - box.left) / box.width) * view.width;
  const next = edges.findIndex((edge) => edge > x);
  return next < 0 ? rows.length - 1 : Math.max(next - 2, -1);
}

function pin(layer) {
  pinned = layer;
  frame();
  show(layer);
  reveal(layer);
}

document.addEventListener("mousemove", (event) => {
  const layer = layerAt(event) ?? pinned;
  if (layer === shown) return;
  show(layer);
  if (!event.target.closest("#layers")) reveal(layer);
});
document.documentElement.addEventListener("mouseleave", () => show(pinned));
document.addEventListener("click", (event) => {
  const layer = layerAt(event);
  if (layer === null) return;
  pin(layer === pinned ? null : layer);
  if (!event.target.closest(".panes")) document.querySelector(".panes").scrollIntoView({ block: "nearest" });
});
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Escape") pin(null);
  else if (step && event.target !== zoom) pin(Math.min(Math.max((pinned ?? -1) + step, 0), rows.length - 1));
});
zoom.addEventListener("input", frame);
byTime.addEventListener("change", layOut);
layOut();
