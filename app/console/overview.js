// The front page: what to do next, the live figures, versions and jobs.

import { call } from "./api.js";
import { badge, button, curves, figure, html, moment, show, soft, table } from "./dom.js";
import { tiles } from "./tiles.js";

const LOCKED = "Enter the admin key above to see and change these. It is CPDG_ADMIN_KEY, or in admin.key in the data folder.";

function nextStep(status) {
  const step = (title, text, code) => [html("h2", {}, title), html("p", {}, text), code && html("pre", {}, code)];
  if (!status.events) return step("Load some events", "The log is empty. Import a file, or send events to POST /events.", "cpdg import events.csv");
  if (status.ready) return null;
  if (status.jobs.running || status.jobs.queued) return step("Training", "Queries are answered as soon as the job below has finished.");
  if (!status.jobs.succeeded) return step("Train a model", "There are events, but no model yet. Press Retrain below, or run:", "cpdg train");
  return step("Not ready", status.problem);
}

const bestRule = (rules, metric) => figure(rules && Math.max(...Object.values(rules).map((rule) => rule[metric] ?? 0)) || null);

function versionRow({ version, active, created, metrics: { link, classify } }, act) {
  return [
    [version, " ", active && badge("serving")],
    moment(created),
    figure(link?.auc),
    figure(link?.ap),
    soft(figure(link?.rules.repeat.ap)),
    soft(figure(link?.rules.popularity.ap)),
    html("span", { title: classify?.question ?? "No classifier" }, figure(classify?.auc)),
    soft(bestRule(classify?.rules, "auc")),
    !active && button("Activate", act(`admin/models/${version}/activate`)),
  ];
}

function jobDetail({ state, progress, error, note, version }) {
  if (state === "queued") return soft("Waiting for a trainer");
  if (state !== "running") return error ?? note ?? (version && `Published ${version}`);
  if (!progress) return soft("Starting");
  const { stage, epoch, epochs, loss, seconds_left: left, done } = progress;
  const detail = loss == null ? "" : `, epoch ${epoch} of ${epochs}, loss ${figure(loss)}, ${Math.round(left)} s left`;
  return [html("progress", { value: done }), stage + detail];
}

function jobRow(job, act) {
  const stages = Map.groupBy(job.losses ?? [], (point) => point.stage);
  return [
    job.id,
    badge(job.state),
    moment(job.created),
    jobDetail(job),
    curves([...stages.values()].map((points) => points.map((point) => point.loss)), `Loss in ${[...stages.keys()].join(", then ")}`),
    ["queued", "running"].includes(job.state) && button("Cancel", act(`admin/jobs/${job.id}/cancel`)),
  ];
}

export async function showOverview(status, act) {
  const next = nextStep(status);
  document.getElementById("next").hidden = !next;
  show("next", next);
  show("tiles", tiles(status, await call("metrics")));
  try {
    const [versions, jobs] = await Promise.all([call("admin/models"), call("admin/jobs")]);
    const served = versions.filter((version) => version.activated).length;
    show("actions", served > 1 && button("Roll back", act("admin/models/rollback")), button("Retrain", act("admin/retrain")));
    const headings = ["Version", "Trained", "Link AUC", "Link AP", "Repeat rule AP", "Popularity rule AP", "Class AUC", "Best rule AUC", ""];
    show("versions", versions.length ? table(headings, versions.map((each) => versionRow(each, act))) : soft("None yet."));
    const recent = jobs.slice(0, 10).map((job) => jobRow(job, act));
    show("jobs", jobs.length ? table(["Job", "State", "Queued", "Progress", "Loss by stage", ""], recent) : soft("None yet."));
  } catch (error) {
    if (error.status !== 401) throw error;
    show("actions");
    for (const part of ["versions", "jobs"]) show(part, soft(LOCKED));
  }
}
