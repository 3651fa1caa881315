// One node: its neighbourhood, its class probabilities and its recommendations.

import { call, usePolling } from "./api.js";
import { Graph } from "./graph.js";
import { badge, count, counted, figure, moment, nodeAddress, sentence, soft, Table } from "./parts.js";
import { html } from "./vendor/preact.js";

const bar = (value) => [html`<meter value=${value} />`, figure(value)];
const link = (id) => html`<a href=${nodeAddress(id)}>${id}</a>`;

const reasonRow = ({ text, effect }) => [text, [text, `${effect > 0 ? "+" : ""}${figure(effect, 2)}`]];

const classes = ({ question, probabilities, alert, explains, reasons }) => html`
  <p class="soft">${question} ${alert && badge("alert", "failed")}</p>
  <${Table} headings=${["Class", "Probability"]} rows=${Object.entries(probabilities).map(([name, value]) => [name, [name, bar(value)]])} />
  ${reasons.length > 0 && html`<${Table} headings=${["Reason", `Effect on ${explains}`]} rows=${reasons.map(reasonRow)} />`}`;

const recommendations = ({ items, trending }) => html`
  ${trending && html`<p class="soft">This node has no history, so these are what is trending.</p>`}
  <${Table} headings=${["Destination", "Score"]} rows=${items.map(({ dst, score }) => [dst, [link(dst), bar(score)]])} />`;

const part = (title, outcome, draw) => html`
  <section><h2>${title}</h2>${outcome.status === "fulfilled" ? draw(outcome.value) : soft(sentence(outcome.reason.message))}</section>`;

async function read(id, key) {
  const ask = (path, values) => call(`${path}?${new URLSearchParams(values)}`, key);
  const [around, { tasks }] = await Promise.all([ask("neighbourhood", { node: id }), call("status", key)]);
  const questions = tasks.length ? tasks.map((task) => ({ task })) : [{}]; // With none, the refusal says why.
  const asked = questions.map((question) => ask("classify", { node: around.node, explain: true, ...question }));
  const [offers, ...verdicts] = await Promise.allSettled([ask("recommend", { src: around.node }), ...asked]);
  return { around, offers, verdicts: verdicts.map((verdict, at) => [tasks[at] ?? "default", verdict]) };
}

export function NodePage({ id, apiKey }) {
  const { data, error } = usePolling(JSON.stringify([id, apiKey]), () => read(id, apiKey));
  if (!data || error?.status) return html`<div id="node"><h1>${id}</h1>${soft(error ? sentence(error.message) : "Loading…")}</div>`;
  const { around, offers, verdicts } = data;
  const roles = `${counted(around.as_source, "event")} as source and ${count(around.as_destination)} as destination`;
  return html`
    <div id="node">
      <h1>${around.node}</h1>
      ${soft(around.events ? `${roles}, from ${moment(around.first)} to ${moment(around.last)}` : "This id is in no event.")}
      ${around.namesake && html`<p>There is also ${link(around.namesake)}.</p>`}
    </div>
    <div class="columns ${error ? "outdated" : ""}">
      <section><h2>Recent neighbourhood</h2><${Graph} around=${around} /></section>
      <div>
        ${verdicts.map(([task, verdict]) => part(task === "default" ? "Class" : `Task ${task}`, verdict, classes))}
        ${part("Recommendations", offers, recommendations)}
      </div>
    </div>`;
}
