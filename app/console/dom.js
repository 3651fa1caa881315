// Builds elements. Children are appended as nodes or as text and never parsed, so ids and labels cannot become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const soft = (text) => html("span", { class: "soft" }, text);
export const badge = (text, kind = text) => html("span", { class: `badge ${kind}` }, text);
export const button = (text, click) => html("button", { click }, text);
export const figure = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
export const count = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
export const moment = (iso) => (iso ? `${iso.slice(0, 10)} ${iso.slice(11, 16)} UTC` : "–");
export const nodeAddress = (id) => `#${new URLSearchParams({ node: id })}`;

export function table(headings, rows) {
  const row = (tag) => (cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th")(headings), rows.map(row("td")));
}

// Leaves an unchanged part alone, so that a refresh does not swallow a click or a selection.
export function show(id, ...children) {
  const old = document.getElementById(id);
  const made = filled(old.cloneNode(), {}, children);
  if (!made.isEqualNode(old)) old.replaceChildren(...made.childNodes);
}

// Several series side by side, each on its own scale.
export function curves(series, title) {
  const width = 100 / series.length;
  const lines = series.map((values, at) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const point = (value, step) =>
      `${width * (at + (0.94 * step) / Math.max(values.length - 1, 1))},${19 - (18 * (value - low)) / (high - low || 1)}`;
    return svg("polyline", { class: `line${at % 3}`, points: values.map(point).join(" ") });
  });
  return svg("svg", { class: "curve", viewBox: "0 0 100 20", preserveAspectRatio: "none" }, svg("title", {}, title), lines);
}
