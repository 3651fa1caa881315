// Small pieces that the pages share. Preact never parses a value as markup, so ids and labels stay text.

import { html, useState } from "./vendor/preact.js";

export const figure = (value, digits = 3) => (Number.isFinite(value) ? value.toFixed(digits) : "–");
export const count = (value) => (Number.isFinite(value) ? Math.round(value).toLocaleString("en") : "–");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const moment = (iso) => (iso ? `${iso.slice(0, 10)} ${iso.slice(11, 16)} UTC` : "–");
export const nodeAddress = (id) => `#${new URLSearchParams({ node: id })}`;

// What to call a node: the first of these attributes that it has, or else its id.
const TITLES = ["title", "name", "productname", "displayname", "label", "description"];
export function titleOf(id, attributes = {}) {
  const byPlainName = new Map(Object.entries(attributes).map(([name, value]) => [name.toLowerCase().replace(/[^a-z]/g, ""), value]));
  return TITLES.map((name) => byPlainName.get(name)).find((value) => typeof value === "string" && value)?.slice(0, 120) ?? id;
}

export const soft = (text) => html`<span class="soft">${text}</span>`;
export const badge = (text, kind = text) => html`<span class="badge ${kind}">${text}</span>`;

// A message from the server, as a sentence with its `commands` set as code.
export function sentence(message) {
  const text = /^[a-z]+\b(?![:_\d])/.test(message) ? message[0].toUpperCase() + message.slice(1) : message;
  return (/[.?]$/.test(text) ? text : `${text}.`).split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));
}

// Each row is [key, cells]. The key keeps a row's elements in place when others come and go.
export const Table = ({ headings, rows, stacks }) => html`
  <table class=${stacks ? "stacks" : ""}>
    <thead><tr>${headings.map((heading) => html`<th>${heading}</th>`)}</tr></thead>
    <tbody>
      ${rows.map(
        ([key, cells]) =>
          html`<tr key=${key}>${cells.map((cell, at) => html`<td data-heading=${headings[at]}><div>${cell}</div></td>`)}</tr>`,
      )}
    </tbody>
  </table>`;

// It waits for its action to end, and takes a double click for one.
export function Button({ action, disabled, children }) {
  const [waiting, setWaiting] = useState(false);
  async function click(event) {
    if (waiting || event.detail > 1) return;
    setWaiting(true);
    await action();
    setWaiting(false);
  }
  return html`<button onClick=${click} disabled=${disabled || waiting} aria-busy=${waiting}>${children}</button>`;
}

// Several series side by side, each on its own scale.
export function Curves({ series, title }) {
  const width = 100 / series.length;
  const lines = series.map((values, at) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const point = (value, step) =>
      `${width * (at + (0.94 * step) / Math.max(values.length - 1, 1))},${19 - (18 * (value - low)) / (high - low || 1)}`;
    const ends = values.length > 1 ? values : [...values, ...values]; // One point alone would draw nothing.
    return html`<polyline class="line${at % 3}" points=${ends.map(point).join(" ")} />`;
  });
  return lines.length > 0 && html`<svg class="curve" viewBox="0 0 100 20" preserveAspectRatio="none"><title>${title}</title>${lines}</svg>`;
}
