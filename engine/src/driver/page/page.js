// Draws api/overview once a second. Whatever the driver says is added as text, never as markup.
"use strict";

const POLL_MS = 1000;
const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "title"]);
/** The last few overviews, from which rows a second are worked out. */
const recent = [];

function make(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Leaves unchanged parts alone, so that their text can be selected. */
function show(id, ...children) {
  const shown = document.getElementById(id);
  const next = shown.cloneNode(false);
  next.append(...children);
  if (!next.isEqualNode(shown)) shown.replaceChildren(...next.childNodes);
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const whole = orDash((value) => Math.round(value).toLocaleString("en"));
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${+(ms / 1000).toFixed(1)} s`);
const age = (ms) => {
  const [unit, size] = [["days", 864e5], ["h", 36e5], ["min", 6e4]].find(([, size]) => ms >= 2 * size) ?? ["s", 1e3];
  return `${whole(ms / size)} ${unit}`;
};
const mebibytes = orDash((bytes) => `${Math.round(bytes / 2 ** 20)} MiB`);
const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
const note = (text) => make("p", { class: "muted" }, text);

function table(heads, rows, whenEmpty) {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  return rows.length ? make("table", {}, line("th", heads), ...rows.map((row) => line("td", row))) : note(whenEmpty);
}

/** Each of `series` is [label, class, a batch's value]. A null value leaves a gap. */
function chart(batches, series, format) {
  const [width, height, left, top, bottom] = [350, 150, 50, 8, 130];
  const values = series.map(([, , value]) => batches.map(value));
  if (batches.length < 2) return [note("Waiting for batches.")];
  if (values.flat().every((value) => value == null)) return [note("The sources cannot tell.")];
  const highest = Math.max(1, ...values.flat());
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const ceiling = [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude > highest) * magnitude;
  const [first, last] = [batches[0].timeMs, batches.at(-1).timeMs];
  const x = (ms) => (left + ((ms - first) / Math.max(1, last - first)) * (width - left - 2)).toFixed(1);
  const y = (value) => (bottom - (value / ceiling) * (bottom - top)).toFixed(1);
  const label = (at, text) => make("text", { class: "muted", "text-anchor": "end", ...at }, text);
  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    make("path", { class: "grid", d: `M${left},${y(value)}H${width}` }),
    label({ x: left - 6, y: y(value), dy: 4 }, format(value)),
  ]);
  const lines = values.map((line, index) => {
    const step = (value, at) =>
      value == null ? "" : `${line[at - 1] == null ? "M" : "L"}${x(batches[at].timeMs)},${y(value)}`;
    return make("path", { class: series[index][1], d: line.map(step).join("") });
  });
  const ends = [
    label({ x: left, y: height - 4, "text-anchor": "start" }, clock(first)),
    label({ x: width, y: height - 4 }, clock(last)),
  ];
  const about = series.map(([name]) => name).join(", ");
  return [
    make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": about }, ...grid, ...lines, ...ends),
    make("div", { class: "legend" }, ...series.map(([name, style]) => make("span", { class: style }, `━ ${name}`))),
  ];
}

function rowsOf(node, now) {
  const [before] = recent;
  const earlier = before.graph.find(({ id }) => id === node.id)?.rows;
  const isKnown = node.role !== "table" && now > before.timeMs && node.rows >= earlier;
  const rate = isKnown ? ` · ${compact(((node.rows - earlier) * 1000) / (now - before.timeMs))}/s` : "";
  return `${compact(node.rows)} rows${rate}`;
}

/** A node stands one column to the right of the last that it reads. */
function graph({ graph: nodes, timeMs }) {
  const [width, height, across, down] = [156, 58, 196, 70];
  const colours = { source: "blue", table: "muted", step: "amber", sink: "green" };
  const [places, filled] = [new Map(), []];
  for (const node of nodes) {
    const after = Math.max(-1, ...node.reads.map((id) => places.get(id).column));
    const column = after < 0 && node.role === "sink" ? filled.length - 1 : after + 1;
    filled[column] = (filled[column] ?? 0) + 1;
    places.set(node.id, { column, x: column * across + 1, y: (filled[column] - 1) * down + 1 });
  }
  const edge = (from, to) => {
    const [start, end, bend] = [from.y + height / 2, to.y + height / 2, to.x - (across - width) / 2];
    const d = `M${from.x + width},${start}H${to.x - across + width}C${bend},${start} ${bend},${end} ${to.x},${end}`;
    return make("path", { class: "muted", d: `${d}m-6,-4l6,4l-6,4` });
  };
  const box = (node) => {
    const { x, y } = places.get(node.id);
    const name = node.name.length > 17 ? `${node.name.slice(0, 16)}…` : node.name;
    return make(
      "g",
      { transform: `translate(${x},${y})`, "data-node": node.id },
      make("title", {}, `${node.name}: ${whole(node.rows)} rows`),
      make("rect", { class: colours[node.role], width, height, rx: 6 }),
      make("text", { class: colours[node.role], x: 10, y: 16 }, `${node.kind} ${node.role}`),
      make("text", { class: "title", x: 10, y: 33 }, name),
      make("text", { x: 10, y: 49 }, rowsOf(node, timeMs)),
    );
  };
  const edges = nodes.flatMap((node) => node.reads.map((id) => edge(places.get(id), places.get(node.id))));
  const size = { width: (filled.length - 1) * across + width + 2, height: (Math.max(...filled) - 1) * down + height + 2 };
  return nodes.length ? make("svg", size, ...edges, ...nodes.map(box)) : note("The job could not be planned.");
}

function showHealth(text, colour, verdict) {
  document.getElementById("health").className = `badge ${colour}`;
  show("health", text);
  show("verdict", verdict);
}

function draw(overview) {
  const { status, batches, intervalMs } = overview;
  document.title = `${overview.name} · weir`;
  show("name", `${overview.namespace}/${overview.name}`);
  const health = status.failure ? ["Failed", "red"] : status.ready ? ["Ready", "green"] : ["Not ready", "amber"];
  showHealth(...health, overview.verdict);
  const figures = Object.entries({
    "Input a second": whole(status.inputRate),
    "Rate limit": whole(status.rateLimit),
    "Scheduling delay": duration(status.schedulingDelayMs),
    Backlog: whole(status.backlog),
    Readers: whole(status.readers),
    "Batch interval": duration(intervalMs),
  });
  show("figures", ...figures.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  show("graph", graph(overview));

  const watermarkRows = overview.watermarks.map(({ step, timeMs, holder, lateRows }) => [
    step,
    timeMs == null ? "not known yet" : new Date(timeMs).toISOString().replace(/\.\d+/, ""),
    timeMs == null ? "–" : age(overview.timeMs - timeMs),
    holder ? holder.filter(Boolean).join(", partition ") : "nothing: all partitions are idle",
    whole(lateRows),
  ]);
  document.getElementById("event-time").hidden = !watermarkRows.length;
  show("watermarks", table(["Step", "Watermark", "Behind the clock", "Held back by", "Late rows"], watermarkRows, ""));

  // A missed tick is not made up, so a batch may stand for several intervals.
  const input = (batch, at) => (batch.records * 1000) / (at ? batch.timeMs - batches[at - 1].timeMs : intervalMs);
  const rates = [
    ["input", "blue", input],
    ["limit", "amber dashed", (batch) => batch.rateLimit],
  ];
  const times = [
    ["processing", "blue", (batch) => batch.processingMs],
    ["scheduling delay", "red", (batch) => batch.schedulingDelayMs],
    ["interval", "muted dashed", () => intervalMs],
  ];
  show("rates", ...chart(batches, rates, compact));
  show("times", ...chart(batches, times, duration));
  show("backlog", ...chart(batches, [["backlog", "blue", (batch) => batch.backlog]], compact));

  const batchRows = batches.slice(-8).reverse().map((batch) => [
    clock(batch.timeMs), whole(batch.records), whole(batch.rateLimit),
    duration(batch.schedulingDelayMs), duration(batch.processingMs),
  ]);
  const readerRows = overview.readers.map((reader) => [
    reader.name, reader.state, mebibytes(reader.executorBytes), mebibytes(reader.receiverBytes),
  ]);
  const errorRows = overview.errors.map((error) => [clock(error.timeMs), whole(error.times), error.message]);
  show("batches", table(["Time", "Records", "Limit", "Delay", "Processing"], batchRows, "None has finished yet."));
  show("readers", table(["Name", "State", "Executor", "Receiver"], readerRows, "None is connected."));
  show("errors", table(["Last", "Times", "Message"], errorRows, "None since the driver started."));
}

async function poll() {
  const answer = fetch("api/overview", { cache: "no-store" });
  const overview = await answer.then((response) => (response.ok ? response.json() : null)).catch(() => null);
  setTimeout(poll, POLL_MS);
  if (!overview) return showHealth("Unreachable", "red", "The driver does not answer; these are its last figures.");
  recent.push({ timeMs: overview.timeMs, graph: overview.graph });
  // Rates span a few batches, or they would jump between a batch's rows and none.
  while (overview.timeMs - recent[0].timeMs > Math.max(10_000, 3 * overview.intervalMs)) recent.shift();
  draw(overview);
}

poll();
