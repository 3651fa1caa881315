// Picks the page from the address, and keeps it fresh.

import { call, key } from "./api.js";
import { nodeAddress } from "./dom.js";
import { showNode } from "./node.js";
import { showOverview } from "./overview.js";

const PAUSE = 1000;
const REFUSAL_SHOWN = 6000;
const element = (id) => document.getElementById(id);
let refusedUntil = 0;

function notify(text) {
  element("notice").textContent = text;
  element("notice").hidden = !text;
}

const act = (path) => () =>
  call(path, "POST").then(refresh, (error) => {
    refusedUntil = Date.now() + REFUSAL_SHOWN;
    notify(error.message);
  });

async function refresh() {
  const node = new URLSearchParams(location.hash.slice(1)).get("node");
  element("overview").hidden = Boolean(node);
  element("node").hidden = !node;
  try {
    const status = await call("status");
    element("state").textContent = status.ready ? `serving ${status.model}` : "not serving";
    element("state").className = `badge ${status.ready ? "serving" : ""}`;
    await (node ? showNode(node) : showOverview(status, act));
    if (Date.now() > refusedUntil) notify("");
  } catch (error) {
    notify(error.status === 401 ? "Enter the API key or the admin key above." : error.status ? error.message : "The server does not answer.");
  }
}

function onSubmit(id, handle) {
  element(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle(event.target.elements[0].value);
    event.target.reset();
    refresh();
  });
}

onSubmit("find", (id) => (location.hash = nodeAddress(id)));
onSubmit("unlock", key.set);
addEventListener("hashchange", refresh);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, PAUSE));
}
