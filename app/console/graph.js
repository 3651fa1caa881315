// A node's neighbourhood, drawn at the size that it is shown so that its labels stay legible.

import { nodeAddress, titleOf } from "./parts.js";
import { html, useLayoutEffect, useRef, useState } from "./vendor/preact.js";

const NARROW = 480; // Below this width there is room only for the node's own partners.
const MARGIN = 48;

function useWidth() {
  const [box, [width, setWidth]] = [useRef(), useState(0)];
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setWidth(contentRect.width));
    observer.observe(box.current);
    return () => observer.disconnect();
  }, []);
  return [box, width];
}

function drawing({ node, partners, attributes }, width) {
  const narrow = width < NARROW;
  const [height, longest] = narrow ? [380, 12] : [520, 16];
  const place = (turn, reach) => [
    width / 2 + reach * (width / 2 - MARGIN) * Math.sin(2 * Math.PI * turn),
    height / 2 - reach * (height / 2 - 30) * Math.cos(2 * Math.PI * turn),
  ];
  const spots = new Map([[node, { at: place(0, 0), kind: "centre", size: 11 }]]);
  const near = partners.filter((partner) => partner.node !== node);
  near.forEach((partner, n) => spots.set(partner.node, { at: place(n / near.length, narrow ? 1 : 0.5), kind: "near", size: 7 }));
  const outer = narrow ? [] : [...new Set(near.flatMap((partner) => partner.partners))].filter((id) => !spots.has(id));
  outer.forEach((id, n) => spots.set(id, { at: place((n - 1) / outer.length, n % 2 ? 1 : 0.86), kind: "far", size: 4 }));

  function edge(from, to, kind, meetings) {
    const [[x1, y1], [x2, y2]] = [spots.get(from).at, spots.get(to).at];
    return html`<line ...${{ x1, y1, x2, y2 }} class=${kind} stroke-width=${1 + Math.log(meetings)} />`;
  }
  const title = (id) => titleOf(id, Object.hasOwn(attributes, id) ? attributes[id] : {});
  const cut = (text) => (text.length > longest ? `${text.slice(0, longest)}…` : text);
  const dot = ([id, { at: [x, y], kind, size }]) => html`
    <a key=${id} href=${nodeAddress(id)}>
      <title>${title(id)}</title>
      <circle cx=${x} cy=${y} r=${size} class=${kind} />
      <text x=${x} y=${y + size + 13}>${cut(title(id))}</text>
    </a>`;
  const further = near.flatMap((partner) => partner.partners.filter((id) => spots.has(id)).map((id) => edge(partner.node, id, "far", 1)));
  return html`
    <svg class="graph" width=${width} height=${height}>
      <g>${further}${near.map((partner) => edge(node, partner.node, "near", partner.sent + partner.received))}</g>
      <g>${[...spots].map(dot)}</g>
    </svg>`;
}

export function Graph({ around }) {
  const [box, width] = useWidth();
  return html`<div class="drawing" ref=${box}>${width > 0 && drawing(around, width)}</div>`;
}
