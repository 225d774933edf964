// The whole cluster: the verdict, the list of jobs, the workers and the timeline.

import { linkTo } from "./address.js";
import { byId, colour, fill, fillFor, h, heading, show, swatch, table } from "./dom.js";
import { clock, count, done, duration, firstLine, headline, number, sentence, whole } from "./format.js";

const NAME_END = 10;
const TONES = {
  running: "good", succeeded: "done", waiting: "warn", stalled: "bad", failed: "bad",
  joined: "good", left: "bad", crash: "bad", error: "bad", audit: "bad",
  slow: "warn", mix: "warn", started: "warn", resumed: "warn",
};

export const isUnfinished = (job) => job.state === "running" || job.state === "waiting";
export const tone = (job) => TONES[job.stalled ? "stalled" : job.state] ?? "plain";
export const badge = (job) => h(`span.badge.${tone(job)}`, job.stalled ? "stalled" : job.state);

/** What is wrong with a job, in words. Empty if nothing is. */
export function trouble(job) {
  const storage = job.storage_error && `The master cannot save this job: ${job.storage_error}`;
  return [sentence(job.reason), job.stalled && job.diagnosis, storage].filter(Boolean).join("\n");
}

const opener = (name) => ({ href: linkTo([name]), "data-open": "" });

/** With a `job`, the verdict is a link to it. */
export function showVerdict(shade, text, aside, job) {
  const verdict = job ? h(`a.badge.${shade}`, opener(job), text) : h(`strong.badge.${shade}`, text);
  fill(byId("verdict"), verdict, h("span.faint", aside));
  const title = `${text} · Croupier`;
  if (document.title !== title) document.title = title;
}

/** The worst thing that is true, and the counts behind it. */
function verdict({ unfinished, running, stalled, unsaved, worker_count, recent }) {
  const { left, failed, audit } = recent;
  const lately = `in the last ${recent.seconds / 60} min`;
  const counts = [
    `${count(running, "job")} running`,
    unfinished > running && `${whole(unfinished - running)} waiting`,
    count(worker_count, "worker"),
    left.count && `${count(left.count, "disconnection")} ${lately}`,
  ].filter(Boolean).join(" · ");
  if (stalled.length) return ["bad", `${count(stalled.length, "job")} stalled`, counts, stalled[0]];
  if (unsaved.length) return ["bad", `${count(unsaved.length, "job")} cannot be saved`, counts, unsaved[0]];
  if (failed.count) return ["bad", `${count(failed.count, "job")} failed ${lately}`, counts, failed.job];
  if (audit.count) return ["bad", `An audit found a problem ${lately}`, counts, audit.job];
  if (unfinished > running) return ["warn", `${count(unfinished - running, "job")} waiting`, counts];
  return running ? ["good", "Training is healthy", counts] : ["plain", "Idle", counts];
}

/** A long name is cut in the middle, since names that start alike tend to differ at the end. */
function nameLink(name) {
  const [start, end] = [[...name].slice(0, -NAME_END).join(""), [...name].slice(-NAME_END).join("")];
  return h("a", { ...opener(name), title: name, "aria-label": name }, h("span", start), h("span", end));
}

function jobRow(job, chosen) {
  const place = chosen.indexOf(job.name);
  const [label, score] = headline(job);
  const problem = firstLine(trouble(job));
  const toggle = {
    "data-overlay": job.name, role: "checkbox", "aria-checked": String(place >= 0),
    "aria-label": `Overlay ${job.name}`, title: "Overlay this job's curves",
  };
  return h(place === 0 ? "tr.chosen" : "tr",
    h("td.tight", h("button.toggle", toggle, place >= 0 && swatch(colour(place)))),
    h("td.name", nameLink(job.name)),
    h("td.tight", badge(job)),
    h("td.tight", h(`span.bar.${tone(job)}`, h("span", { style: { width: done(job) } })), done(job)),
    problem
      ? h(`td.problem.${tone(job)}`, { colspan: 4, title: problem }, problem)
      : [
          h("td.tight", job.seconds_left === null ? "–" : duration(Math.max(job.seconds_left, 1))),
          h("td.tight", number(job.metrics.objective)),
          h("td.tight", score, " ", score !== "–" && h("span.faint", label)),
          h("td.model.faint", { title: job.model }, `${job.model} · ${job.order}${job.leased ? " · leased" : ""}`),
        ],
    h("td.tight.faint.right", clock(job.created)));
}

/** Ready to paste: beside the master, and elsewhere if it can be reached from there. */
function commands(start, { options, port }) {
  const command = (where, text) =>
    h("div.command", h("p", where), h("code", text), navigator.clipboard && h("button", { "data-copy": text }, "Copy"));
  // A shell would take an IPv6 address's brackets for a pattern.
  const address = `${location.hostname}:${port}`.replace(/^\[.*/, "'$&'");
  return [
    command("On the master's machine, or in its container:", `${start} ${options}`),
    port && command("Elsewhere, beside a copy of its credentials folder:", `${start} --address ${address} --credentials credentials`),
  ];
}

function jobList({ jobs, connect, filtered }, chosen, shown) {
  if (!jobs.length && filtered) return h("p.empty", "No job matches.");
  if (!jobs.length) {
    return h("div.empty.welcome", h("h2", "No jobs yet"),
      h("p", "Submit one, and its curves will appear here."),
      commands("croupier train sample:digits", connect));
  }
  const header = [h("th"), "Job", "State", "Progress", "Time left", "Objective", "Score", "Model", h("th.right", "Created")];
  return [
    table(header, jobs.slice(0, shown).map((job) => jobRow(job, chosen))),
    jobs.length > shown && h("button.more", { "data-more": "" }, "Show more"),
  ];
}

function workerList({ workers, worker_count, connect }) {
  const holding = ({ job, ranges, reason }) =>
    h("div", job, " ", h("span.faint", firstLine(reason) || ranges));
  const classed = workers.some((worker) => worker.arithmetic);
  const rows = workers.map((worker) => h("tr",
    h("td.words", worker.name),
    h("td.words", worker.holdings.length ? worker.holdings.map(holding) : h("span.faint", "idle")),
    classed && h("td.faint", worker.arithmetic || "–"),
    h("td.model.faint", { title: worker.cpu }, worker.device === "cpu" ? worker.cpu : worker.device)));
  const part = worker_count > rows.length ? `the first ${rows.length} of ` : "";
  return [
    heading("All workers", rows.length && `${part}${worker_count} connected`),
    rows.length
      ? table(["Worker", "Shards", classed && "Arithmetic", "Computes on"], rows)
      : h("div.empty", h("p", "No worker is connected."), commands("croupier-worker", connect)),
  ];
}

export function eventList(events) {
  if (!events.length) return h("p.empty", "Nothing is on record.");
  const item = ({ time, kind, text }) =>
    h(`li.${TONES[kind] ?? "plain"}`, h("time.faint", clock(time)), h("span", { title: text }, firstLine(text)));
  return h("ol.events.scroll", { tabindex: 0 }, events.toReversed().map(item));
}

export function showOverview(overview, events, chosen, shown) {
  showVerdict(...verdict(overview));
  show("filters", overview.jobs.length > 0 || overview.filtered);
  fill(byId("job-list"), jobList(overview, chosen, shown));
  fillFor([overview.workers, overview.worker_count, overview.connect], byId("workers"), () => workerList(overview));
  fillFor(events.at(-1), byId("events"), () => [heading("Cluster timeline"), eventList(events)]);
  show("jobs", true);
  show("cluster", true);
}
