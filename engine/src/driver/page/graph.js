// The job's graph, and the details of one node.

import { compact, duration, make, size, whole } from "./elements.js";

const COLOURS = { source: "blue", table: "muted", step: "muted", sink: "green" };
const [WIDTH, HEIGHT] = [156, 58];

export const markOf = (node) => (node.broken ? "broken" : node.slow ? "slow" : "");
const colourOf = (node) => ({ broken: "red", slow: "amber" })[markOf(node)] ?? COLOURS[node.role];

/** `before` is an earlier overview. */
function rowsOf(node, now, before) {
  const earlier = before.graph.find(({ id }) => id === node.id)?.rows;
  const isKnown = node.role !== "table" && now > before.timeMs && node.rows >= earlier;
  const rate = isKnown ? ` · ${compact(((node.rows - earlier) * 1000) / (now - before.timeMs))}/s` : "";
  return `${compact(node.rows)} rows${rate}`;
}

/** A node stands one rank after the last that it reads. */
function ranksOf(nodes) {
  const [places, filled] = [new Map(), []];
  for (const node of nodes) {
    const after = Math.max(-1, ...node.reads.map((id) => places.get(id).rank));
    const rank = after < 0 && node.role === "sink" ? filled.length - 1 : after + 1;
    places.set(node.id, { rank, order: filled[rank] ?? 0 });
    filled[rank] = (filled[rank] ?? 0) + 1;
  }
  return [places, filled];
}

/** Ranks run to the right where they fit into `room`, and otherwise down. */
export function graph({ graph: nodes, timeMs }, before, chosen, room) {
  const [places, filled] = ranksOf(nodes);
  const runsDown = filled.length * (WIDTH + 40) - 40 > room;
  // Each pair is along the ranks, and then across them.
  const [box, gap] = runsDown ? [[HEIGHT, WIDTH], [26, 10]] : [[WIDTH, HEIGHT], [40, 12]];
  const point = (along, across) => (runsDown ? [across, along] : [along, across]);
  const corner = ({ rank, order }) => [rank * (box[0] + gap[0]) + 2, order * (box[1] + gap[1]) + 2];
  const edge = (from, to) => {
    const [[start, fromSide], [end, toSide]] = [corner(from), corner(to)];
    const [a, b, bend] = [fromSide + box[1] / 2, toSide + box[1] / 2, end - gap[0] / 2];
    const line = `M${point(start + box[0], a)}L${point(end - gap[0], a)}C${point(bend, a)} ${point(bend, b)} ${point(end, b)}`;
    return make("path", { class: "muted", d: `${line}m${point(-6, -4)}l${point(6, 4)}l${point(-6, 4)}` });
  };
  const draw = (node) => {
    const name = node.name.length > 17 ? `${node.name.slice(0, 16)}…` : node.name;
    const mark = markOf(node);
    return make(
      "g",
      {
        transform: `translate(${point(...corner(places.get(node.id)))})`,
        class: `${mark} ${node.id === chosen ? "chosen" : ""}`.trim(),
        "data-node": node.id,
        role: "button",
        tabindex: 0,
      },
      make("title", {}, `${node.name}: ${whole(node.rows)} rows`),
      make("rect", { class: colourOf(node), width: WIDTH, height: HEIGHT, rx: 6 }),
      make("text", { class: colourOf(node), x: 10, y: 16 }, `${node.kind} ${node.role}${mark && `: ${mark}`}`),
      make("text", { class: "title", x: 10, y: 33 }, name),
      make("text", { x: 10, y: 49 }, rowsOf(node, timeMs, before)),
    );
  };
  const edges = nodes.flatMap((node) => node.reads.map((id) => edge(places.get(id), places.get(node.id))));
  const [along, across] = corner({ rank: filled.length - 1, order: Math.max(...filled) - 1 });
  const [width, height] = point(along + box[0] + 2, across + box[1] + 2);
  return make("svg", { width, height }, ...edges, ...nodes.map(draw));
}

function timeOf(node, nodes) {
  const host = nodes.find(({ id }) => id === node.partOf) ?? node;
  const others = nodes.filter((other) => other !== node && (other === host || other.partOf === host.id));
  const shared = others.length ? `, in one query with ${others.map(({ role, name }) => `${role} ${name}`).join(", ")}` : "";
  return host.timeMs == null ? null : `${duration(host.timeMs)}${shared}`;
}

export function details(node, nodes) {
  const facts = Object.entries({
    [node.role === "sink" ? "Writes to" : "Reads"]: node.place ?? (node.reads.join(", ") || null),
    Rows: whole(node.rows),
    "Time a batch": timeOf(node, nodes),
    State: node.stateEntries == null ? null : `${whole(node.stateEntries)} keys and rows, ${size(node.stateBytes)}`,
  }).filter(([name, value]) => value != null && (name !== "Writes to" || node.place));
  const cause = node.broken ?? node.slow;
  return [
    make("h3", {}, `${node.role} ${node.name}`),
    ...(cause ? [make("p", { class: colourOf(node) }, cause)] : []),
    make("dl", {}, ...facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    ...(node.sql ? [make("pre", {}, node.sql.trim())] : []),
  ];
}
