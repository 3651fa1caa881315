// The live figures, from the change in /status and /metrics between refreshes.

import { count, curves, figure, html, soft } from "./dom.js";

const KEPT = 60;
const BUCKET = /^cpdg_request_seconds_bucket\{le="([^"]+)",route="\/(?:score|classify|recommend|embedding)".* (\S+)$/gm;
const samples = [];

function buckets(metrics) {
  const totals = new Map();
  for (const [, edge, value] of metrics.matchAll(BUCKET)) totals.set(edge, (totals.get(edge) ?? 0) + Number(value));
  return totals;
}

// The upper edge of the bucket that holds this share of the queries since an earlier sample.
function latency(now, earlier, share) {
  const within = (edge) => (now.get(edge) ?? 0) - (earlier.get(edge) ?? 0);
  if (!within("+Inf")) return "–";
  const edge = [...now.keys()].find((each) => within(each) >= share * within("+Inf"));
  return edge === "+Inf" ? "over 5 s" : `≤ ${Number(edge) * 1000} ms`;
}

const tile = (name, value, detail) => html("div", { class: "tile" }, soft(name), html("strong", {}, value), detail);

export function tiles(status, metrics) {
  const now = { at: performance.now(), events: status.events, lag: status.lag ?? 0, buckets: buckets(metrics) };
  const before = samples.at(-5) ?? samples[0] ?? now;
  now.rate = Math.max(0, now.events - before.events) / ((now.at - before.at) / 1000 || 1);
  samples.push(now);
  samples.splice(0, samples.length - KEPT);
  const since = samples.length < KEPT ? new Map() : samples[0].buckets;
  const { live_auc, live_events, test_auc } = status.accuracy;
  return [
    tile("Events", count(status.events), soft(`${count(status.labels)} labels sent later`)),
    tile("Events a second", now.rate < 10 ? figure(now.rate, 1) : count(now.rate), curves([samples.map((each) => each.rate)], "Ingest rate")),
    tile("Not yet applied", count(status.lag), curves([samples.map((each) => each.lag)], "Updater lag")),
    tile("Median query", latency(now.buckets, since, 0.5), soft(`99th percentile ${latency(now.buckets, since, 0.99)}`)),
    tile("Live link AUC", figure(live_auc), soft(`of ${count(live_events)}; ${figure(test_auc)} in its test`)),
  ];
}
