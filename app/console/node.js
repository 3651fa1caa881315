// One node: its attributes, its neighbourhood, its class probabilities, and what goes with it.

import { call, usePolling } from "./api.js";
import { Graph } from "./graph.js";
import { badge, count, counted, figure, moment, nodeAddress, sentence, soft, Table, titleOf } from "./parts.js";
import { html } from "./vendor/preact.js";

const bar = (value) => [html`<meter value=${value} />`, figure(value)];
const link = (id, attributes) => html`<a href=${nodeAddress(id)} title=${id}>${titleOf(id, attributes)}</a>`;

const reasonRow = ({ text, effect }) => [text, [text, `${effect > 0 ? "+" : ""}${figure(effect, 2)}`]];

const classes = ({ question, probabilities, alert, explains, reasons }) => html`
  <p class="soft">${question} ${alert && badge("alert", "failed")}</p>
  <${Table} headings=${["Class", "Probability"]} rows=${Object.entries(probabilities).map(([name, value]) => [name, [name, bar(value)]])} />
  ${reasons.length > 0 && html`<${Table} headings=${["Reason", `Effect on ${explains}`]} rows=${reasons.map(reasonRow)} />`}`;

const recommendations = ({ items, trending }) => html`
  ${trending && html`<p class="soft">This node has no history, so these are what is trending.</p>`}
  <${Table} headings=${["Destination", "Score"]} rows=${items.map(({ dst, score, attributes }) => [dst, [link(dst, attributes), bar(score)]])} />`;

const similar = ({ items }) =>
  html`<${Table} headings=${["Node", "Score"]} rows=${items.map(({ node, score, attributes }) => [node, [link(node, attributes), bar(score)]])} />`;

const described = (attributes) => html`
  <section>
    <h2>Attributes</h2>
    <${Table} headings=${["Name", "Value"]} rows=${Object.entries(attributes).map(([name, value]) => [name, [name, [value].flat().join(", ")]])} />
  </section>`;

const part = (title, outcome, draw) => html`
  <section><h2>${title}</h2>${outcome.status === "fulfilled" ? draw(outcome.value) : soft(sentence(outcome.reason.message))}</section>`;

async function read(id, key) {
  const ask = (path, values) => call(`${path}?${new URLSearchParams(values)}`, key);
  const [around, { tasks }] = await Promise.all([ask("neighbourhood", { node: id, attributes: true }), call("status", key)]);
  const questions = tasks.length ? tasks.map((task) => ({ task })) : [{}]; // With none, the refusal says why.
  const asked = questions.map((question) => ask("classify", { node: around.node, explain: true, ...question }));
  const isItem = !around.as_source && (around.as_destination > 0 || around.node.startsWith("item:"));
  const [path, subject] = isItem ? ["similar", "node"] : ["recommend", "src"];
  const [offers, ...verdicts] = await Promise.allSettled([ask(path, { [subject]: around.node, attributes: true }), ...asked]);
  return { around, isItem, offers, verdicts: verdicts.map((verdict, at) => [tasks[at] ?? "default", verdict]) };
}

export function NodePage({ id, apiKey }) {
  const { data, error } = usePolling(JSON.stringify([id, apiKey]), () => read(id, apiKey));
  if (!data || error?.status) return html`<div id="node"><h1>${id}</h1>${soft(error ? sentence(error.message) : "Loading…")}</div>`;
  const { around, isItem, offers, verdicts } = data;
  const attributes = Object.hasOwn(around.attributes, around.node) ? around.attributes[around.node] : undefined;
  const title = titleOf(around.node, attributes);
  const roles = `${counted(around.as_source, "event")} as source and ${count(around.as_destination)} as destination`;
  return html`
    <div id="node">
      <h1>${title}</h1>
      ${title !== around.node && html`<p>${around.node}</p>`}
      ${soft(around.events ? `${roles}, from ${moment(around.first)} to ${moment(around.last)}` : "This id is in no event.")}
      ${around.namesake && html`<p>There is also ${link(around.namesake)}.</p>`}
    </div>
    <div class="columns ${error ? "outdated" : ""}">
      <section><h2>Recent neighbourhood</h2><${Graph} around=${around} /></section>
      <div>
        ${verdicts.map(([task, verdict]) => part(task === "default" ? "Class" : `Task ${task}`, verdict, classes))}
        ${isItem ? part("Similar items", offers, similar) : part("Recommendations", offers, recommendations)}
        ${attributes && described(attributes)}
      </div>
    </div>`;
}
