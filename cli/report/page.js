// Lays out the page from the data that report.cpp wrote into it.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const chosen = Number(/^#variant=(\d+)$/.exec(location.hash)?.[1]);
const variant = chosen in data.variants ? chosen : data.shown;
Object.assign(data, data.variants[variant]);

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function define(list, term, text) {
  element(list, "dt", term);
  element(list, "dd", text);
}

const roles = [...new Set(data.steps.map((step) => step.role))];
const steps = data.steps.map((step, index) => ({
  ...step, ...data.profile?.steps[index], index, title: `${index} ${step.role}`,
  color: COLORS[roles.indexOf(step.role) % COLORS.length],
}));
const totalUs = steps.reduce((sum, step) => sum + (step.us ?? 0), 0);
const portRow = (title) => (port) => ({ title, nodes: [`${port.name}: ${port.type}`], color: GREY, port });
const rows = [...data.inputs.map(portRow("input")), ...steps, ...data.outputs.map(portRow("output"))];

const buffers = data.buffers.map((buffer) => (
  { ...buffer, rows: [], steps: [], label: `${scaled(buffer.bytes, "B")} of ${buffer.dtype}` }));
rows.forEach((row, position) => {
  for (const id of new Set(row.port ? [row.port.buffer] : [...row.reads, ...row.writes])) {
    const buffer = buffers[id];
    if (!buffer) continue;  // A frozen input has none.
    buffer.rows.push(position);
    buffer.first ??= position;
    buffer.last = position;
    if (!row.port) buffer.steps.push(row.index);
  }
});
const tensors = buffers.filter((buffer) => buffer.kind !== "weight" && buffer.rows.length > 0);

function showSummary() {
  document.title = `${data.name}: Ingot report`;
  byId("name").textContent = data.name;
  byId("subtitle").textContent =
    `Target ${data.target}, precision ${data.precision}, Ingot ${data.compiler}, model hash ${data.hash}`;
  const figures = [["ONNX nodes", data.nodes], ["Kernels", steps.length],
    ["Weights", scaled(data.weight_bytes, "B")], ["Arena", scaled(data.arena_bytes, "B")],
    ["Work", scaled(steps.reduce((sum, step) => sum + step.operations, 0), "FLOP")]];
  if (data.profile) figures.push([`Time on ${data.profile.device}`, `${totalUs.toFixed(1)} µs`]);
  for (const [term, text] of figures) define(element(byId("figures"), "div"), term, text);
}

function showVariants() {
  const menu = byId("variant");
  for (const { label } of data.variants) element(menu, "option", label);
  menu.selectedIndex = variant;
  menu.hidden = data.variants.length < 2;
  menu.addEventListener("change", () => { location.hash = `variant=${menu.selectedIndex}`; });
  window.addEventListener("hashchange", () => location.reload());
}

function showGraph() {
  for (const row of rows) {
    row.element = element(byId("rows"), row.port ? "div" : "button", "", "row");
    element(row.element, "b", row.title);
    element(row.element, "span", row.nodes.join(", "), "nodes");
    if (row.us !== undefined) element(row.element, "span", `${row.us.toFixed(1)} µs`, "time");
    if (!row.port) row.element.dataset.step = row.index;
  }
  drawEdges(byId("edges"), rows, tensors);
}

function showCharts() {
  const peak = drawArena(byId("arena"), tensors, steps, data.arena_bytes);
  byId("arena-note").textContent =
    `A box is a tensor's place and lifetime; inputs and outputs are grey. At most ${scaled(peak, "B")} is alive at once.`;
  const roof = drawRoofline(byId("roofline"), steps);
  byId("roofline").style.display = roof ? "" : "none";
  byId("roofline-note").textContent = roof
    ? `The dashed roof is the best that any kernel here reached (${scaled(roof.bandwidth, "B/s")}, ` +
      `${scaled(roof.peak, "FLOP/s")}), not the device's limit. Larger dots take longer.`
    : data.profile ? "No kernel of this model counts its operations."
      : "Run PROGRAM --profile --json > profile.json, and compile again with --report-profile profile.json.";
}

function choose(step) {
  for (const node of document.querySelectorAll("[data-step]")) {
    node.classList.toggle("chosen", Number(node.dataset.step) === step.index);
  }
  const used = (ids) => [...new Set(ids)].map((id) => buffers[id]);
  const rowName = (position) => rows[position].port?.name ?? rows[position].title;
  const weights = used(step.reads).filter((buffer) => buffer.kind === "weight");
  byId("details").replaceChildren();
  element(byId("details"), "h2", `Kernel ${step.title}`);
  const list = element(byId("details"), "dl");
  define(list, "Template", step.template);
  if (step.type) define(list, "Type", step.type);
  if (step.why_float) define(list, "Stays in float", step.why_float);
  if (step.refusal) define(list, "Not fused", step.refusal);
  if (data.profile) define(list, "Time", `${step.us} µs, ${(100 * step.us / (totalUs || 1)).toFixed(1)}% of a run`);
  if (step.operations > 0) define(list, "Work", scaled(step.operations, "FLOP"));
  if (weights.length > 0) define(list, "Weights", scaled(weights.reduce((sum, each) => sum + each.bytes, 0), "B"));
  define(list, "Reads", used(step.reads).filter((buffer) => buffer.kind !== "weight").map(
    (buffer) => `${buffer.label} from ${rowName(buffer.first)}`).join("\n") || "nothing from the arena");
  define(list, "Writes", used(step.writes).map((buffer) => buffer.label).join("\n"));
  define(list, `Nodes (${step.nodes.length})`, step.nodes.join("\n"));
}

function search(words) {
  const found = rows.filter((row) => {
    const matches = [row.title, ...row.nodes].some((name) => name.toLowerCase().includes(words));
    row.element.classList.toggle("dim", !matches);
    return matches;
  });
  byId("found").textContent = words ? `${found.length} found` : "";
  const first = found.find((row) => !row.port);
  if (words && first) choose(first);
  return first;
}

showSummary();
showVariants();
showGraph();
showCharts();
if (steps.length > 0) choose(steps.reduce((most, step) => (step.us > most.us ? step : most)));

document.addEventListener("click", (event) => {
  const step = steps[event.target.closest("[data-step]")?.dataset.step];
  if (!step) return;
  choose(step);
  step.element.scrollIntoView({ block: "nearest" });
});
byId("search").addEventListener("keyup", (event) => {
  const first = search(event.target.value.toLowerCase());
  if (event.key === "Enter") first?.element.scrollIntoView({ block: "center" });
});
byId("search").addEventListener("search", (event) => search(event.target.value.toLowerCase()));
