// The next step for a deployment that has no trained model yet.

import { sentence } from "./parts.js";
import { html } from "./vendor/preact.js";

// `jobs` is missing without the admin key, and so is the Retrain button.
function nextStep(status, jobs) {
  const open = status.jobs.running || status.jobs.queued;
  const byButton = jobs && status.trainer;
  if (!status.events && !open) return ["Load some events", "The log is empty. Import a file, or send events to POST /events.", "cpdg import events.csv"];
  if (status.activated && !status.base) return null;
  if (open && !status.trainer) return ["Start a trainer", "A job is waiting, but no trainer is running. Start one beside the server:", "cpdg worker"];
  if (open) return ["Training", "The base model answers until the job has finished."];
  if (jobs?.[0]?.state === "failed") return ["Training failed", [sentence(jobs[0].error), " Once that is mended, run:"], "cpdg train"];
  if (!jobs && status.jobs.failed) return ["Training failed", "Enter the admin key above to see why."];
  if (status.base) return ["Train a model", [`The base model answers, as `, status.base.reason.replace(/: run .*/, ""), `. ${byButton ? "Press Retrain below, or run" : "Run"}:`], "cpdg train"];
  if (status.jobs.succeeded) return ["Activate a version", "A version has been trained, but none is activated. List them, and then run cpdg activate:", "cpdg models"];
  return ["Train a model", `There are events, but no model yet. Run:`, "cpdg train"];
}

export function Advice({ status, jobs }) {
  const [title, text, command] = nextStep(status, jobs) ?? [];
  return title && html`<section id="next"><h2>${title}</h2><p>${text}</p>${command && html`<pre>${command}</pre>`}</section>`;
}
