// Makes the page's elements, and words its figures. Whatever the driver says is added as text, never as markup.

const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "title"]);

export function make(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Leaves unchanged parts alone, so that their text can be selected. */
export function show(id, ...children) {
  const shown = document.getElementById(id);
  const next = shown.cloneNode(false);
  next.append(...children);
  if (!next.isEqualNode(shown)) shown.replaceChildren(...next.childNodes);
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
export const whole = orDash((value) => Math.round(value).toLocaleString("en"));
export const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${+(ms / 1000).toFixed(1)} s`);
export const age = (ms) => {
  const [unit, size] = [["days", 864e5], ["h", 36e5], ["min", 6e4]].find(([, size]) => ms >= 2 * size) ?? ["s", 1e3];
  return `${whole(ms / size)} ${unit}`;
};
export const size = orDash((bytes) => {
  const [unit, each] = [["GiB", 2 ** 30], ["MiB", 2 ** 20]].find(([, each]) => bytes >= 2 * each) ?? ["KiB", 2 ** 10];
  return `${whole(Math.ceil(bytes / each))} ${unit}`;
});
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const note = (text) => make("p", { class: "muted" }, text);

export function table(heads, rows, whenEmpty) {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  return rows.length ? make("table", {}, line("th", heads), ...rows.map((row) => line("td", row))) : note(whenEmpty);
}
