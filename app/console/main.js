// The frame of every page: the service's state, the key, and the page that the address names.

import { call, usePolling } from "./api.js";
import { NodePage } from "./node.js";
import { Overview } from "./overview.js";
import { nodeAddress, sentence } from "./parts.js";
import { html, render, useEffect, useState } from "./vendor/preact.js";

function useNodeInAddress() {
  const read = () => new URLSearchParams(location.hash.slice(1)).get("node");
  const [node, setNode] = useState(read);
  useEffect(() => addEventListener("hashchange", () => setNode(read())), []);
  return node;
}

function stateOf({ data, error }) {
  if (error) return error.status === 401 ? ["locked", ""] : ["no answer", "failed"];
  if (!data) return ["connecting", ""];
  if (!data.ready) return data.activated ? ["not ready", "failed"] : ["no model yet", ""];
  return data.problem ? [`serving ${data.model}, with a problem`, "troubled"] : [`serving ${data.model}`, "serving"];
}

function noticeOf({ data, error, at }, key) {
  if (error?.status === 401) return key ? "That key was refused." : "Enter the API key or the admin key above.";
  if (error) return [sentence(error.message), data && ` What you see is out of date, from ${at.toLocaleTimeString()}.`];
  return data?.activated && data.problem && sentence(data.problem);
}

function Form({ id, label, submit, action, ...input }) {
  function onSubmit(event) {
    event.preventDefault();
    submit(event.target.elements[0].value);
    event.target.reset();
  }
  return html`<form id=${id} onSubmit=${onSubmit}><input aria-label=${label} ...${input} /><button>${action}</button></form>`;
}

function Console() {
  const [key, setKey] = useState(sessionStorage.getItem("key") ?? "");
  const node = useNodeInAddress();
  const live = usePolling(key, () => call("status", key));
  const [[state, kind], notice] = [stateOf(live), noticeOf(live, key)];
  function takeKey(typed) {
    sessionStorage.setItem("key", typed.trim());
    setKey(typed.trim());
  }
  return html`
    <header>
      <a class="brand" href="#">CPDG</a>
      <span id="state" class="badge ${kind}">${state}</span>
      <a class="api" href="docs">API</a>
      <${Form} id="find" label="Node id" action="Look up" placeholder="Node id" maxlength="256" required
        submit=${(id) => (location.hash = nodeAddress(id))} />
      <${Form} id="unlock" label="Key" action="Use key" placeholder="Admin or API key" type="password" autocomplete="off"
        submit=${takeKey} />
    </header>
    <p id="notice" role="alert" hidden=${!notice}>${notice}</p>
    <main class=${live.error ? "outdated" : ""}>
      ${live.data &&
      (node
        ? html`<${NodePage} id=${node} apiKey=${key} />`
        : html`<${Overview} status=${live.data} outdated=${Boolean(live.error)} apiKey=${key} />`)}
    </main>`;
}

render(html`<${Console} />`, document.body);
