// How each classifier is doing in production: its alerts, its scores, and its outcomes as labels mature.

import { count, figure, soft } from "./parts.js";
import { html } from "./vendor/preact.js";

const [WIDTH, HEIGHT] = [300, 90];

const percent = (share) => (Number.isFinite(share) ? `${Number((100 * share).toPrecision(3))}%` : "–");
const fact = (name, value, detail) => html`<div>${soft(name)}<strong>${value}</strong>${soft(detail)}</div>`;
const day = (iso, hourly) => (hourly ? iso.slice(5, 16).replace("T", " ") : iso.slice(0, 10));

// Some of the periods' figures over time, on one scale from zero. `lines` gives each one's title.
function Plot({ history, lines, highest }) {
  const names = Object.keys(lines);
  const top = highest ?? (1.1 * Math.max(...history.flatMap((period) => names.map((name) => period[name] ?? 0))) || 0.01);
  const [first, last] = [history[0], history.at(-1)].map((period) => Date.parse(period.start));
  const hourly = history.some((period) => period.start.slice(11, 13) !== "00");
  const drawn = names.map((name, at) => {
    const points = history
      .filter((period) => period[name] !== null)
      .map((period) => ({
        x: last > first ? (WIDTH * (Date.parse(period.start) - first)) / (last - first) : WIDTH / 2,
        y: HEIGHT * (1 - period[name] / top),
        title: `${day(period.start, hourly)}: ${lines[name]} ${percent(period[name])}`,
      }));
    return html`<g class="line${at}">
      <polyline points=${points.map(({ x, y }) => `${x},${y}`).join(" ")} />
      ${points.map(({ x, y, title }) => html`<circle cx=${x} cy=${y} r="2.5"><title>${title}</title></circle>`)}
    </g>`;
  });
  return html`<figure>
    <figcaption>${names.map((name, at) => html`<span class="line${at}">${lines[name]}</span>`)}</figcaption>
    <svg class="plot" viewBox="-42 -8 ${WIDTH + 48} ${HEIGHT + 26}" role="img">
      <path d="M0,0H${WIDTH}M0,${HEIGHT}H${WIDTH}" />
      <text x="-6" y="4" text-anchor="end">${percent(top)}</text>
      <text x="-6" y=${HEIGHT + 4} text-anchor="end">0</text>
      <text x="0" y=${HEIGHT + 15}>${day(history[0].start, hourly)}</text>
      ${last > first && html`<text x=${WIDTH} y=${HEIGHT + 15} text-anchor="end">${day(history.at(-1).start, hourly)}</text>`}
      ${drawn}
    </svg>
  </figure>`;
}

// A bar's height is the cube root of its share, so that the rare high risks can be seen.
function Spread({ scores }) {
  const bands = Object.entries(scores).sort(([one], [other]) => one - other);
  const width = (WIDTH + 48) / bands.length;
  const bars = bands.map(([edge, share], at) => {
    const height = HEIGHT * Math.cbrt(share);
    return html`
      <rect x=${at * width} y=${HEIGHT - height} width=${width - 3} height=${height}><title>${percent(share)} from ${edge}</title></rect>
      <text x=${at * width} y=${HEIGHT + 15}>${edge.replace(/^0\./, ".")}</text>`;
  });
  return html`<figure>
    <figcaption>${soft("Spread of risks")}</figcaption>
    <svg class="plot" viewBox="0 -8 ${WIDTH + 48} ${HEIGHT + 26}" role="img">${bars}</svg>
  </figure>`;
}

export function Watch({ task, figures }) {
  const { history, scored, matured, threshold } = figures;
  const title = html`<h2>${task === "default" ? "The classifier" : `Task ${task}`} in production</h2>`;
  if (!scored) return html`<section class="watch">${title}${soft("Nothing has been scored yet.")}</section>`;
  const known = matured ? `of ${count(matured)} with a known outcome` : "No outcome is known yet";
  return html`<section class="watch">
    ${title}
    <div class="facts">
      ${fact("Alert rate", percent(figures.alert_rate), `of ${count(scored)}; the budget is ${percent(figures.alert_budget)}`)}
      ${fact("Precision", percent(figures.precision), `at a threshold of ${figure(threshold)}`)}
      ${fact("Recall", percent(figures.recall), known)}
      ${fact("Observed rate", percent(figures.observed_rate), `${percent(figures.predicted_rate)} predicted`)}
    </div>
    <div class="plots">
      <${Plot} history=${history} lines=${{ alert_rate: "Alert rate", predicted_rate: "Predicted", observed_rate: "Observed" }} />
      <${Plot} history=${history} lines=${{ precision: "Precision", recall: "Recall" }} highest=${1} />
      <${Spread} scores=${figures.scores} />
    </div>
  </section>`;
}
