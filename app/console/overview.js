// The front page: what to do next, the live figures, versions and jobs.

import { Advice } from "./advice.js";
import { call, usePolling } from "./api.js";
import { badge, Button, counted, Curves, figure, moment, sentence, soft, Table } from "./parts.js";
import { Tiles } from "./tiles.js";
import { html, useState } from "./vendor/preact.js";
import { Watch } from "./watch.js";

const JOBS_SHOWN = 10;
const WHERE = "It is CPDG_ADMIN_KEY, or in admin.key in the data folder.";
const VERSION_HEADINGS = ["Version", "Trained", "NDCG@10", "Best rival NDCG@10", "Link AUC", "Link AP", "Best rule AP", "Class AUC", "Best rule AUC", ""];

const isOpen = (job) => ["queued", "running"].includes(job.state);
const best = (rivals, measure) => soft(figure(rivals && Math.max(...Object.values(rivals).map((rival) => measure(rival) ?? 0))));

// A line for lists of any destination, and one for lists of those that are new to the source.
function byKind(lists, draw) {
  const lines = ["all", "new"].filter((kind) => lists?.[kind]).map((kind) => html`<div>${draw(kind)}</div>`);
  return lines.length ? html`<div>${lines}</div>` : figure(null);
}

// A line for each of a version's classifiers.
function byTask(tasks, draw) {
  const lines = Object.entries(tasks ?? {}).map(([name, report]) => html`<div>${draw(report, name)}</div>`);
  return lines.length ? html`<div>${lines}</div>` : html`<span title="No classifier">${figure(null)}</span>`;
}

function standing(version, status) {
  if (version === status.model && status.applied_offset !== null) return badge("serving");
  return version === status.activated && (status.problem ? badge("cannot serve", "failed") : badge("loading", "running"));
}

function versionRow({ version, created, metrics: { link, recommend, tasks } }, status, button) {
  const cells = [
    [version, " ", standing(version, status)],
    moment(created),
    byKind(recommend, (kind) => `${kind} ${figure(recommend[kind].ndcg)}`),
    byKind(recommend, (kind) => best(recommend.rivals, (rival) => rival[kind].ndcg)),
    figure(link?.auc),
    figure(link?.ap),
    best(link?.rules, (rule) => rule.ap),
    byTask(tasks, ({ question, auc }, name) => html`<span title=${question}>${name !== "default" && `${name} `}${figure(auc)}</span>`),
    byTask(tasks, ({ rules }) => best(rules, (rule) => rule.auc)),
    version !== status.activated && button(`Activate ${version}`, `admin/models/${version}/activate`),
  ];
  return [version, cells];
}

function jobDetail({ state, progress, error, note, version, retries }, status) {
  if (state === "queued" && note) return [sentence(note), ` It has been tried again ${counted(retries, "time")}.`];
  if (state === "queued" || (state === "running" && !status.trainer)) return soft(status.trainer ? "Waiting for its turn" : "No trainer is running");
  if (state !== "running") return error || note ? sentence(error ?? note) : version && `Published ${version}`;
  if (!progress) return soft("Starting");
  const { stage, epoch, epochs, loss, seconds_left: left, done } = progress;
  const detail = loss == null ? "" : `, epoch ${epoch} of ${epochs}, loss ${figure(loss)}, ${Math.round(left)} s left`;
  return [html`<progress value=${done} />`, stage + detail];
}

function jobRow(job, status, button) {
  const stages = Map.groupBy(job.losses ?? [], (point) => point.stage);
  const series = [...stages.values()].map((points) => points.map((point) => point.loss));
  const cells = [
    job.id,
    badge(job.state),
    moment(job.created),
    jobDetail(job, status),
    html`<${Curves} series=${series} title="Loss in ${[...stages.keys()].join(", then ")}" />`,
    isOpen(job) && button(`Cancel job ${job.id}`, `admin/jobs/${job.id}/cancel`),
  ];
  return [job.id, cells];
}

// The button names the version, so that pressing it twice cannot undo it.
function servedBefore(versions, status) {
  const earlier = versions.filter(({ version, activated }) => activated && version !== status.activated && !(status.base && version.startsWith("base")));
  return earlier.sort((one, other) => new Date(other.activated) - new Date(one.activated))[0]?.version;
}

function unavailable({ error }, key) {
  if (error?.status !== 401) return error ? sentence(error.message) : "Loading…";
  return key ? `That key was refused: these need the admin key. ${WHERE}` : `Enter the admin key above to see and change these. ${WHERE}`;
}

export function Overview({ status, outdated, apiKey }) {
  const admin = usePolling(apiKey, () => Promise.all([call("admin/models", apiKey), call("admin/jobs", apiKey)]));
  const [refusal, setRefusal] = useState();
  const [versions, jobs] = admin.data ?? [];
  const stale = outdated || Boolean(admin.error);

  async function post(path) {
    setRefusal(await call(path, apiKey, "POST").then(() => null, (error) => error.message));
    await admin.refresh();
  }
  const button = (text, path, disabled) => html`<${Button} action=${() => post(path)} disabled=${stale || disabled}>${text}<//>`;
  const listed = (headings, rows) => (rows.length ? html`<${Table} headings=${headings} rows=${rows} stacks />` : soft("None yet."));
  const earlier = versions && servedBefore(versions, status);
  const dimmed = versions && admin.error && !outdated ? "outdated" : "";
  return html`
    <${Advice} status=${status} jobs=${jobs} />
    <${Tiles} status=${status} apiKey=${apiKey} />
    ${Object.entries(status.watch).map(([task, figures]) => html`<${Watch} key=${task} task=${task} figures=${figures} />`)}
    <section class=${dimmed}>
      <h2>
        Versions
        <span id="actions">
          ${earlier && button(`Roll back to ${earlier}`, `admin/models/${earlier}/activate`)}
          ${jobs && button("Retrain", "admin/retrain", jobs.some(isOpen) || !status.events)}
        </span>
      </h2>
      ${refusal && html`<p class="failed" role="alert">${sentence(refusal)}</p>`}
      <div id="versions">
        ${versions ? listed(VERSION_HEADINGS, versions.map((each) => versionRow(each, status, button))) : soft(unavailable(admin, apiKey))}
      </div>
    </section>
    <section class=${dimmed}>
      <h2>Jobs</h2>
      <div id="jobs">
        ${jobs
          ? listed(["Job", "State", "Queued", "Progress", "Loss by stage", ""], jobs.slice(0, JOBS_SHOWN).map((job) => jobRow(job, status, button)))
          : soft(unavailable(admin, apiKey))}
      </div>
    </section>`;
}
