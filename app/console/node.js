// One node: its neighbourhood, its class probabilities and its recommendations.

import { call } from "./api.js";
import { count, figure, html, moment, nodeAddress, show, soft, svg, table } from "./dom.js";

const [WIDTH, HEIGHT, LABEL_LENGTH] = [640, 520, 16];

function graph({ node, partners }) {
  const place = (turn, reach) => [WIDTH / 2 + reach * 285 * Math.sin(2 * Math.PI * turn), HEIGHT / 2 - reach * 230 * Math.cos(2 * Math.PI * turn)];
  const spots = new Map([[node, { at: place(0, 0), kind: "centre", size: 11 }]]);
  partners.forEach((partner, n) => spots.set(partner.node, { at: place(n / partners.length, 0.5), kind: "near", size: 7 }));
  const outer = [...new Set(partners.flatMap((partner) => partner.partners))].filter((id) => !spots.has(id));
  outer.forEach((id, n) => spots.set(id, { at: place((n - 1) / outer.length, n % 2 ? 1 : 0.86), kind: "far", size: 4 }));

  function edge(from, to, kind, meetings) {
    const [[x1, y1], [x2, y2]] = [spots.get(from).at, spots.get(to).at];
    return svg("line", { x1, y1, x2, y2, class: kind, "stroke-width": 1 + Math.log(meetings) });
  }
  const dot = ([id, { at: [x, y], kind, size }]) =>
    svg(
      "a",
      { href: nodeAddress(id) },
      svg("title", {}, id),
      svg("circle", { cx: x, cy: y, r: size, class: kind }),
      svg("text", { x, y: y + size + 12 }, id.length > LABEL_LENGTH ? `${id.slice(0, LABEL_LENGTH)}…` : id),
    );
  return svg(
    "svg",
    { class: "graph", viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    partners.map((partner) => partner.partners.map((other) => edge(partner.node, other, "far", 1))),
    partners.map((partner) => edge(node, partner.node, "near", partner.sent + partner.received)),
    [...spots].map(dot),
  );
}

const bar = (value) => [html("meter", { value }), figure(value)];

const classes = ({ question, probabilities }) => [
  html("p", { class: "soft" }, question),
  table(["Class", "Probability"], Object.entries(probabilities).map(([name, value]) => [name, bar(value)])),
];

const recommendations = ({ items, trending }) => [
  trending && html("p", { class: "soft" }, "This node has no history, so these are what is trending."),
  table(["Destination", "Score"], items.map(({ dst, score }) => [html("a", { href: nodeAddress(dst) }, dst), bar(score)])),
];

export async function showNode(id) {
  const around = await call(`neighbourhood?${new URLSearchParams({ node: id })}`);
  const part = async (title, path, draw) =>
    html("section", {}, html("h2", {}, title), await call(path).then(draw, (error) => soft(error.message)));
  const [verdict, offers] = await Promise.all([
    part("Class", `classify?${new URLSearchParams({ node: around.node })}`, classes),
    part("Recommendations", `recommend?${new URLSearchParams({ src: around.node })}`, recommendations),
  ]);
  const activity = `${count(around.as_source)} events as source and ${count(around.as_destination)} as destination, from ${moment(around.first)} to ${moment(around.last)}`;
  show(
    "node",
    html("div", {}, html("h1", {}, around.node), soft(around.events ? activity : "This id is in no event.")),
    html("div", { class: "columns" }, html("section", {}, html("h2", {}, "Recent neighbourhood"), graph(around)), html("div", {}, verdict, offers)),
  );
}
