// A line chart of batches.

import { clock, make, note } from "./elements.js";

/** Each of `series` is [label, class, a batch's value]. A null value leaves a gap. */
export function chart(batches, series, format) {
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
