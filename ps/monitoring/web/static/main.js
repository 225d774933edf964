// Asks the master what is new, every two seconds while the page is visible, and shows it.

import { askToCancel, cancel, setProof } from "./actions.js";
import { changeSetting, linkTo, namedJobs, setting } from "./address.js";
import { showCharts } from "./charts.js";
import { byId, fill, h, show } from "./dom.js";
import { clock } from "./format.js";
import { showJob } from "./job.js";
import { isUnfinished, showOverview, showVerdict } from "./overview.js";

// Each poll costs the browser some tens of milliseconds, on cores that the workers may need.
const POLL_EVERY_MS = 2000;
const PATIENCE_MS = 8000;
const EVENTS_KEPT = 100;
const POINTS_KEPT = 1000;
// After these a job may have gone back to an earlier step, or away, so its curves are fetched afresh.
const REWRITING = ["started", "resumed", "audit", "deleted"];

let overview = null;
let events = [];
let jobsShown = 10;
// By name. Null for a job that the master does not have.
const details = new Map();
// Set from when a job is opened until it has been brought into view.
let opening = namedJobs().length > 0;

function chosenNames() {
  return namedJobs().length ? namedJobs() : (overview?.jobs.slice(0, 1).map((job) => job.name) ?? []);
}

/** Null if there is no such thing. */
async function ask(path, query) {
  const reply = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.status === 401) location.reload(); // which shows the sign-in
  if (reply.status === 404) return null;
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/** Keeps points evenly spaced in steps, with the last. */
function thinned(points) {
  if (points.length <= POINTS_KEPT) return points;
  const place = (point) => Math.floor((point.step / points.at(-1).step) * (POINTS_KEPT / 2));
  return points.filter((point, k) => k === 0 || place(point) !== place(points[k - 1]));
}

async function refreshJob(name) {
  const known = details.get(name);
  const listed = overview.jobs.find((job) => job.name === name);
  const replaced = known && listed && listed.created !== known.created;
  if (known && !replaced && !isUnfinished(known)) return;
  const before = known && !replaced ? known : { evaluations: [], events: [], latest_event: 0 };
  const after_step = before.evaluations.at(-1)?.step ?? 0;
  const job = await ask("job", { name, after_step, after_event: before.latest_event });
  if (job) {
    job.evaluations = thinned([...before.evaluations, ...job.evaluations]);
    job.events = [...before.events, ...job.events].slice(-EVENTS_KEPT);
  }
  details.set(name, job);
}

async function refresh() {
  const after_event = overview?.latest_event ?? 0;
  const [search, state] = [setting("search"), byId("state").value];
  const reply = await ask("overview", { jobs: jobsShown, search, state, after_event });
  if (!reply) throw new TypeError("not found"); // a proxy's answer while the master is away
  overview = { ...reply, filtered: Boolean(search || state) };
  setProof(overview.proof);
  events = [...events, ...overview.events].slice(-EVENTS_KEPT);
  const chosen = chosenNames();
  const outdated = overview.events.some(({ kind }) => REWRITING.includes(kind));
  for (const name of details.keys()) {
    if (outdated || !chosen.includes(name)) details.delete(name);
  }
  await Promise.all(chosen.map(refreshJob));
}

function render() {
  const chosen = chosenNames();
  const jobs = chosen.map((name) => details.get(name)).filter(Boolean);
  const missing = chosen.filter((name) => details.get(name) === null);
  showOverview(overview, events, jobs.map((job) => job.name), jobsShown);
  show("missing", missing.length > 0);
  fill(byId("missing"), missing.map((name) =>
    h("p.notice.warn", "There is no job named ", h("b", name), ". It may have been deleted, or belong to another master. ",
      h("a", { href: linkTo(chosen.filter((each) => each !== name)) }, "Dismiss"))));
  show("detail", jobs.length > 0);
  if (jobs.length) {
    showJob(jobs[0]);
    showCharts(jobs);
  }
  if (opening && chosen.every((name) => details.has(name))) {
    opening = false;
    // The curves too, if both fit.
    for (const id of missing.length ? ["missing"] : ["curves", "summary"]) byId(id).scrollIntoView({ block: "nearest" });
    byId("summary").focus({ preventScroll: true });
  }
}

let heardAt = null;

async function poll() {
  try {
    await refresh();
  } catch (error) {
    const away = error instanceof TypeError || error instanceof DOMException;
    const since = heardAt ? `This is how things stood at ${clock(heardAt)}. ` : "";
    showVerdict("bad", away ? "The master does not answer" : error.message, `${since}Trying again.`);
    document.body.classList.add("stale");
    // The master that comes back may have another timeline.
    [overview, events] = [null, []];
    return;
  }
  heardAt = Date.now() / 1000;
  document.body.classList.toggle("stale", false);
  render();
}

let wanted = false;
let wake = () => {};

function pollNow() {
  wanted = true;
  wake();
}

/** A link, or the browser's Back, may have changed the address. */
function followAddress() {
  byId("search").value = setting("search");
  byId("state").value = setting("state");
  byId("state").value ||= ""; // for a state that is not on the list
  pollNow();
}

// By the data- attribute of what was clicked.
const CLICKS = {
  overlay(name) {
    const chosen = chosenNames();
    history.pushState(null, "", linkTo(chosen.includes(name) ? chosen.filter((each) => each !== name) : [...chosen, name]));
    pollNow();
  },
  open() {
    opening = true; // the address does not change if the job is open already
    setTimeout(pollNow);
  },
  more() {
    jobsShown *= 3;
    pollNow();
  },
  cancel: (name) => askToCancel(details.get(name)),
  async copy(text, button) {
    await navigator.clipboard.writeText(text);
    fill(button, "Copied");
    setTimeout(() => fill(button, "Copy"), POLL_EVERY_MS);
  },
};

document.addEventListener("click", ({ target }) => {
  for (const [name, act] of Object.entries(CLICKS)) {
    const node = target.closest(`[data-${name}]`);
    if (node) act(node.dataset[name], node);
  }
});
byId("filters").addEventListener("input", ({ target }) => {
  changeSetting(target.id, target.value);
  pollNow();
});
byId("cancel-confirm").addEventListener("click", () => cancel().then(pollNow));
byId("curves").addEventListener("change", () => overview && render());
addEventListener("hashchange", () => {
  opening = namedJobs().length > 0;
  followAddress();
});
document.addEventListener("visibilitychange", pollNow);

followAddress();

for (;;) {
  wanted = false;
  if (!document.hidden) await poll().catch(reportError);
  if (wanted) continue;
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, POLL_EVERY_MS);
  });
}
