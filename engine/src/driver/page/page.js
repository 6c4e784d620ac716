// Draws api/overview once a second.

import { chart } from "./chart.js";
import { age, clock, compact, duration, make, note, show, size, table, whole } from "./elements.js";
import { details, graph, markOf } from "./graph.js";

const POLL_MS = 1000;
/** The last few overviews, from which rows a second are worked out. */
const recent = [];
let latest = null;

/** The address names the node whose details are shown, so that a link can. By default it is the one to blame. */
function drawGraph() {
  const nodes = latest?.graph;
  if (!nodes?.length) return show("graph", note(nodes ? "The job could not be planned." : ""));
  const named = nodes.find(({ id }) => `#${encodeURIComponent(id)}` === location.hash);
  const chosen = named ?? nodes.find((node) => node.broken) ?? nodes.find(markOf);
  const focused = document.activeElement?.dataset?.node;
  show("graph", graph(latest, recent[0], chosen?.id, document.getElementById("graph").clientWidth));
  [...document.querySelectorAll("[data-node]")].find((box) => box.dataset.node === focused)?.focus({ preventScroll: true });
  show("details", ...(chosen ? details(chosen, nodes) : []));
}

function choose(event) {
  const id = event.target.closest("[data-node]")?.dataset.node;
  if (!id || (event.type === "keydown" && event.key !== "Enter")) return;
  history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  drawGraph();
  document.getElementById("details").scrollIntoView({ block: "nearest" });
}

function sourcePanel({ name, backlog, lagSeconds, partitions: { count, skew, shown } }) {
  const facts = [
    backlog == null ? "its backlog is unknown" : `${whole(backlog)} records and ${age(lagSeconds * 1000)} behind`,
    ...(count > 1 && skew != null ? [`the fullest of ${count} partitions has ${skew.toFixed(1)} times the mean`] : []),
    ...(shown.length < count ? [`these ${shown.length} lag most`] : []),
  ];
  const rows = shown.map((partition) => [
    partition.name + (partition.isPaused ? " (paused)" : ""),
    partition.reader ?? "–",
    partition.share == null ? "–" : `${Math.round(partition.share * 100)}%`,
    whole(partition.lag),
  ]);
  const summary = make("p", {}, make("b", {}, name), `: ${facts.join("; ")}`);
  return rows.length ? [summary, table(["Partition", "Reader", "Share", "Lag"], rows)] : [summary];
}

function commitPanel({ commits, status, timeMs }) {
  if (!commits) return [note("The job has no checkpoint.")];
  const commitRows = commits.map((commit) => [
    whole(commit.number), `${age(timeMs - commit.timeMs)} ago`, duration(commit.tookMs),
    whole(commit.stateFiles), whole(commit.unpublishedRows),
  ]);
  const snapshotRows = (status.snapshots ?? []).map(({ name, time }) => [name, time]).reverse();
  return [
    table(["Commit", "Written", "Took", "State files", "Rows to publish"], commitRows, "None has been written yet."),
    table(["Snapshot", "Taken"], snapshotRows, "There is no snapshot."),
  ];
}

function scalingPanel(deployed) {
  const line = ({ time, from, to, reason }) => [clock(Date.parse(time)), `${from} → ${to}`, reason];
  const whenEmpty = deployed ? "It has not changed the readers." : "Only a job on a cluster is scaled.";
  return table(["Time", "Readers", "Reason"], (deployed?.scaling ?? []).map(line).reverse(), whenEmpty);
}

function running({ generation, deployed, version }) {
  const spec = generation == null ? [] : [generation === 0 ? "rolled back" : `generation ${generation}`];
  return [...spec, deployed?.image ?? `version ${version}`].join(" · ");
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
  show("running", running(overview));
  const lags = overview.sources.map((source) => source.lagSeconds);
  const figures = Object.entries({
    "Input a second": whole(status.inputRate),
    "Rate limit": whole(status.rateLimit),
    "Scheduling delay": duration(status.schedulingDelayMs),
    Backlog: (status.backlog >= 1e7 ? compact : whole)(status.backlog),
    Lag: lags.includes(null) ? "–" : age(Math.max(0, ...lags) * 1000),
    Readers: whole(status.readers),
    "Batch interval": duration(intervalMs),
  });
  show("figures", ...figures.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  drawGraph();
  show("sources", ...overview.sources.flatMap(sourcePanel));
  show("commits", ...commitPanel(overview));
  show("scaling", scalingPanel(overview.deployed));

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
    reader.name, reader.state, size(reader.executorBytes), size(reader.receiverBytes),
  ]);
  const errorRows = overview.errors.map((error) => [clock(error.timeMs), whole(error.times), error.message]);
  show("batches", table(["Time", "Records", "Limit", "Delay", "Processing"], batchRows, "None has finished yet."));
  show("readers", table(["Name", "State", "Executor", "Receiver"], readerRows, "None is connected."));
  document.getElementById("last-errors").hidden = !errorRows.length;
  show("errors", table(["Last", "Times", "Message"], errorRows.slice(0, 5), ""));
}

async function poll() {
  const answer = fetch("api/overview", { cache: "no-store" });
  const overview = await answer.then((response) => (response.ok ? response.json() : null)).catch(() => null);
  setTimeout(poll, POLL_MS);
  if (!overview) return showHealth("Unreachable", "red", "The driver does not answer; these are its last figures.");
  recent.push({ timeMs: overview.timeMs, graph: overview.graph });
  // Rates span a few batches, or they would jump between a batch's rows and none.
  while (overview.timeMs - recent[0].timeMs > Math.max(10_000, 3 * overview.intervalMs)) recent.shift();
  latest = overview;
  draw(overview);
}

for (const type of ["click", "keydown"]) document.getElementById("graph").addEventListener(type, choose);
for (const type of ["resize", "hashchange"]) addEventListener(type, drawGraph);
poll();
