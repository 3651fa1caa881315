// The live figures, from the change in /status and /metrics between refreshes.

import { call, usePolling } from "./api.js";
import { count, counted, Curves, figure, soft } from "./parts.js";
import { html, useMemo, useRef } from "./vendor/preact.js";

const KEPT = 60;
const RATE_SAMPLES = 5;
const BUCKET = /^cpdg_request_seconds_bucket\{le="([^"]+)",route="\/(?:score|classify|recommend|embedding)".* (\S+)$/gm;

function buckets(metrics) {
  const totals = new Map();
  for (const [, edge, value] of metrics.matchAll(BUCKET)) totals.set(edge, (totals.get(edge) ?? 0) + Number(value));
  return totals;
}

// The upper edge of the bucket that holds this share of the queries since an earlier sample.
function latency(now, earlier, share) {
  const restarted = [...earlier].some(([edge, total]) => total > (now.get(edge) ?? 0));
  const within = (edge) => (now.get(edge) ?? 0) - (restarted ? 0 : (earlier.get(edge) ?? 0));
  if (!within("+Inf")) return "–";
  const edges = [...now.keys()].filter((edge) => edge !== "+Inf" && within(edge) >= share * within("+Inf"));
  return edges.length ? `≤ ${Math.min(...edges) * 1000} ms` : "over 5 s";
}

// The newest values that `make` gave, one for each change of `source`.
function useHistory(source, make) {
  const kept = useRef([]);
  return useMemo(() => (kept.current = [...kept.current, make(kept.current)].slice(-KEPT)), [source]);
}

const tile = (name, value, detail) => html`<div class="tile">${soft(name)}<strong>${value}</strong>${detail}</div>`;

export function Tiles({ status, apiKey }) {
  const metrics = usePolling(apiKey, () => call("metrics", apiKey));
  const timings = useHistory(metrics.at, () => buckets(metrics.data ?? ""));
  const samples = useHistory(status, (earlier) => {
    const now = { at: performance.now(), events: status.events, lag: status.lag ?? 0 };
    const before = earlier.at(-RATE_SAMPLES) ?? earlier[0] ?? now;
    return { ...now, rate: Math.max(0, now.events - before.events) / ((now.at - before.at) / 1000 || 1) };
  });
  const { rate } = samples.at(-1);
  const quantile = (share) => latency(timings.at(-1), timings[0], share);
  const curve = (name, title) => html`<${Curves} series=${[samples.map((each) => each[name])]} title=${title} />`;
  const behind = status.stale_seconds >= 5 ? `Memory is ${count(status.stale_seconds)} s old` : status.in_order === false && "Late events await reordering";
  const { live_auc, live_events, test_auc } = status.accuracy;
  return html`
    <div id="tiles">
      ${tile("Events", count(status.events), soft(`${counted(status.labels, "label")} sent later`))}
      ${tile("Events a second", rate < 10 ? figure(rate, 1) : count(rate), curve("rate", "Ingest rate"))}
      ${tile("Not yet applied", count(status.lag), behind ? soft(behind) : curve("lag", "Updater lag"))}
      ${tile("Median query", quantile(0.5), soft(`99th percentile ${quantile(0.99)}`))}
      ${tile("Live link AUC", figure(live_auc), soft(`on ${counted(live_events, "event")}; ${figure(test_auc)} in its test`))}
    </div>`;
}
