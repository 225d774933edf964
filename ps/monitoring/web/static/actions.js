// What the page can do to a job. The master refuses these without its `proof`, which no other site can read.

import { byId, fill, h, show } from "./dom.js";
import { isUnfinished } from "./overview.js";

let proof = "";
// The job in the dialog, which stays the same if the page behind it moves on to another.
let doomed = null;

const path = (action, { name, created }) => `api/${action}?${new URLSearchParams({ name, created, proof })}`;

export function setProof(value) {
  proof = value;
  byId("sign-out").action = `sign-out?${new URLSearchParams({ proof })}`;
  show("sign-out", true);
}

export function actions(job) {
  const download = job.state === "succeeded" ? "Download model" : isUnfinished(job) ? "Download model so far" : "Download last good model";
  return h("div.actions",
    job.has_model && h("a.button", { href: path("model", job), download: "" }, download),
    isUnfinished(job) && h("button", { "data-cancel": job.name }, "Cancel job…"));
}

export function askToCancel(job) {
  doomed = job;
  fill(byId("cancel-name"), job.name);
  show("cancel-error", false);
  byId("cancel").showModal();
}

export async function cancel() {
  const [job, button] = [doomed, byId("cancel-confirm")];
  button.disabled = true;
  const problem = await fetch(path("cancel", job), { method: "POST" }).then(
    (reply) => (reply.ok ? "" : reply.text().then((text) => text || `status ${reply.status}`)),
    () => "the master does not answer",
  );
  button.disabled = false;
  if (job !== doomed) return;
  fill(byId("cancel-error"), `Cannot cancel it: ${problem}`);
  show("cancel-error", Boolean(problem));
  if (!problem) byId("cancel").close();
  else if (!byId("cancel").open) byId("cancel").showModal();
}
