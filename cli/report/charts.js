// The drawings. Text from the model only ever goes through textContent.
"use strict";

const ROW_HEIGHT = 24, LANE_WIDTH = 9, MOST_LANES = 16;
const GREY = "#8b959f";
const COLORS = ["#3274c9", "#e0872b", "#2f9e6e", "#c94f6d", "#8a63c9", "#26a3b5", "#9a8a25"];

function shape(parent, tag, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  if (text !== undefined) node.textContent = text;
  return parent.appendChild(node);
}

function scaled(value, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** Each tensor runs down the nearest lane that is free from its writer to its last reader. */
function drawEdges(svg, rows, tensors) {
  const busyUntil = [];
  const edges = tensors.filter((tensor) => tensor.last > tensor.first).map((tensor) => {
    let lane = busyUntil.findIndex((row) => row <= tensor.first);
    if (lane < 0) lane = busyUntil.length;
    busyUntil[lane] = tensor.last;
    return { lane, tensor };
  });
  const spacing = LANE_WIDTH * Math.min(1, MOST_LANES / Math.max(1, busyUntil.length));
  const right = busyUntil.length * spacing + 4;
  const y = (row) => (row + 0.5) * ROW_HEIGHT;
  svg.setAttribute("width", right + 8);
  svg.setAttribute("height", rows.length * ROW_HEIGHT);
  for (const { lane, tensor } of edges) {
    const x = right - lane * spacing, start = y(tensor.first);
    const branches = tensor.rows.filter((row) => row > tensor.first).map(
      (row) => `M${x} ${start + 10}V${y(row) - 10}Q${x} ${y(row) - 3} ${right} ${y(row)}`);
    shape(svg, "path", { d: `M${right} ${start}Q${x} ${start + 3} ${x} ${start + 10}${branches.join("")}` });
  }
  rows.forEach((row, i) => shape(svg, "circle", { cx: right, cy: y(i), r: 4.5, fill: row.color }));
}

function drawAxes(svg, box, xTicks, yTicks, xTitle) {
  for (const [y, label] of yTicks) {
    shape(svg, "line", { class: "grid", x1: box.left, x2: box.right, y1: y, y2: y });
    shape(svg, "text", { x: box.left - 6, y: y + 4, "text-anchor": "end" }, label);
  }
  for (const [x, label] of xTicks) {
    shape(svg, "line", { class: "grid", x1: x, x2: x, y1: box.top, y2: box.bottom });
    shape(svg, "text", { x, y: box.bottom + 15, "text-anchor": "middle" }, label);
  }
  shape(svg, "text", { x: (box.left + box.right) / 2, y: box.bottom + 31, "text-anchor": "middle" }, xTitle);
}

function mark(svg, tag, attributes, step, title) {
  const node = shape(svg, tag, { class: "mark", fill: step ? step.color : GREY, ...attributes });
  if (step) node.dataset.step = step.index;
  shape(node, "title", {}, title);
}

/** Inputs and outputs live for the whole run. Returns the most bytes that are alive at once. */
function drawArena(svg, tensors, steps, arenaBytes) {
  const box = { left: 80, right: 625, top: 8, bottom: 224 };
  const x = (step) => box.left + (box.right - box.left) * step / Math.max(1, steps.length);
  const y = (bytes) => box.bottom - (box.bottom - box.top) * bytes / Math.max(1, arenaBytes);
  const every = Math.ceil(steps.length / 10);
  drawAxes(svg, box,
    steps.filter((step) => step.index % every === 0).map((step) => [x(step.index + 0.5), step.index]),
    [0, 0.25, 0.5, 0.75, 1].map((part) => [y(part * arenaBytes), scaled(part * arenaBytes, "B")]), "kernel");
  const alive = steps.map(() => 0);
  for (const tensor of tensors) {
    const temporary = tensor.kind === "temporary";
    const [first, last] = temporary ? [tensor.steps[0], tensor.steps.at(-1)] : [0, steps.length - 1];
    for (let step = first; step <= last; ++step) alive[step] += tensor.bytes;
    const top = y(tensor.offset + tensor.bytes);
    mark(svg, "rect", { x: x(first), width: x(last + 1) - x(first), y: top, height: Math.max(0.5, y(tensor.offset) - top) },
      temporary ? steps[first] : null, `${tensor.label}, kernels ${first} to ${last}`);
  }
  return Math.max(0, ...alive);
}

/** The roof is the best that any kernel of this profile reached. Returns its two rates. */
function drawRoofline(svg, steps) {
  const timed = steps.filter((step) => step.us > 0 && step.bytes > 0);
  const points = timed.filter((step) => step.operations > 0).map(
    (step) => ({ step, intensity: step.operations / step.bytes, speed: step.operations / step.us * 1e6 }));
  if (points.length === 0) return null;
  const peak = Math.max(...points.map((point) => point.speed));
  const bandwidth = Math.max(...timed.map((step) => step.bytes / step.us * 1e6));
  const box = { left: 80, right: 625, top: 8, bottom: 244 };
  const logAxis = (values, from, to, label) => {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.floor(Math.log10(Math.max(...values))) + 1;
    const place = (value) => from + (to - from) * (Math.log10(value) - low) / (high - low);
    const powers = Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`));
    return { place, least: powers[0], ticks: powers.map((value) => [place(value), label(value)]) };
  };
  const x = logAxis(points.map((point) => point.intensity), box.left, box.right, String);
  const y = logAxis(points.map((point) => point.speed), box.bottom, box.top, (value) => scaled(value, "FLOP/s"));
  drawAxes(svg, box, x.ticks, y.ticks, "operations per byte");
  const start = Math.max(x.least, y.least / bandwidth);
  shape(svg, "path", { class: "roof", d: `M${x.place(start)} ${y.place(start * bandwidth)}` +
    `L${x.place(peak / bandwidth)} ${y.place(peak)}H${box.right}` });
  const longest = Math.max(...points.map((point) => point.step.us));
  for (const { step, intensity, speed } of points) {
    mark(svg, "circle", { cx: x.place(intensity), cy: y.place(speed), r: 2.5 + 5 * Math.sqrt(step.us / longest) },
      step, `${step.title}: ${step.us} µs, ${scaled(speed, "FLOP/s")}`);
  }
  return { peak, bandwidth };
}
