// Asks the master what is new, every two seconds while the page is visible, and shows it.
// The chosen jobs are in the address's fragment, so a view can be bookmarked.

import { showCharts } from "./charts.js";
import { byId, show } from "./dom.js";
import { clock } from "./format.js";
import { showJob } from "./job.js";
import { isUnfinished, showOverview, showVerdict } from "./overview.js";

// Each poll costs the browser some tens of milliseconds, on cores that the workers may need.
const POLL_EVERY_MS = 2000;
const PATIENCE_MS = 8000;
const EVENTS_KEPT = 100;
const POINTS_KEPT = 1000;

let overview = null;
let events = [];
let jobsShown = 10;
const details = new Map();

function chosenNames() {
  const named = [...new Set(new URLSearchParams(location.hash.slice(1)).getAll("job"))];
  return named.length ? named : (overview?.jobs.slice(0, 1).map((job) => job.name) ?? []);
}

const fragment = (names) => `#${new URLSearchParams(names.map((name) => ["job", name]))}`;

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
  if (!job) {
    details.delete(name);
    history.replaceState(null, "", fragment(chosenNames().filter((each) => each !== name)));
    return;
  }
  job.evaluations = thinned([...before.evaluations, ...job.evaluations]);
  job.events = [...before.events, ...job.events].slice(-EVENTS_KEPT);
  details.set(name, job);
}

async function refresh() {
  const after_event = overview?.latest_event ?? 0;
  overview = await ask("overview", { jobs: jobsShown, after_event });
  events = [...events, ...overview.events].slice(-EVENTS_KEPT);
  const chosen = chosenNames();
  const outdated = overview.events.some(({ kind }) => kind === "deleted" || kind === "started");
  for (const name of details.keys()) {
    if (outdated || !chosen.includes(name)) details.delete(name);
  }
  await Promise.all(chosen.map(refreshJob));
}

function render() {
  const jobs = chosenNames().map((name) => details.get(name)).filter(Boolean);
  showOverview(overview, events, jobs.map((job) => job.name), jobsShown);
  show("detail", jobs.length > 0);
  if (jobs.length) {
    showJob(jobs[0]);
    showCharts(jobs);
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

document.addEventListener("click", ({ target }) => {
  const name = target.closest("[data-overlay]")?.dataset.overlay;
  if (name !== undefined) {
    const chosen = chosenNames();
    location.hash = fragment(chosen.includes(name) ? chosen.filter((each) => each !== name) : [...chosen, name]);
  } else if (target.closest("[data-more]")) {
    jobsShown *= 3;
    pollNow();
  }
});
byId("curves").addEventListener("change", () => overview && render());
addEventListener("hashchange", pollNow);
document.addEventListener("visibilitychange", pollNow);

for (;;) {
  wanted = false;
  if (!document.hidden) await poll().catch(reportError);
  if (wanted) continue;
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, POLL_EVERY_MS);
  });
}
