// One job: its figures, its shards, its steps' time, its timeline and its spec.

import { actions } from "./actions.js";
import { byId, colour, fill, fillFor, h, heading, swatch, table } from "./dom.js";
import { count, done, duration, firstLine, headline, number, option, rate, whole } from "./format.js";
import { badge, eventList, isUnfinished, tone, trouble } from "./overview.js";

const PHASES = [
  ["computing", "Computing", "#1fa37a"],
  ["transfer", "Transfer", "#2f7ed8"],
  ["waiting", "Waiting for the slowest", "#e8a13a"],
  ["updating", "Updating", "#b362d6"],
];
const NUMBERED_SHARDS = 32;

function summary(job) {
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  const moving = job.seconds_left !== null;
  const epoch = Math.min(Math.ceil(job.step / job.steps_per_epoch), job.spec.epochs);
  const rowsPerSecond = (job.steps_per_second * job.rows) / job.steps_per_epoch;
  const [problem, ...details] = trouble(job).split("\n");
  const facts = [job.model, job.data_name, count(job.rows, "row"), job.features && count(job.features, "feature")].filter(Boolean).join(" · ");
  return [
    h("div.heading", h("h2.title", job.name), badge(job), h("span.faint", facts), actions(job)),
    problem && h(`div.notice.${job.storage_error ? "bad" : tone(job)}`,
      h("p", problem), details.length && h("pre", details.join("\n"))),
    (job.step || !problem) && h("dl.figures",
      figure(`epoch · ${done(job)} done`, [whole(epoch), h("span.faint", ` / ${whole(job.spec.epochs)}`)]),
      isUnfinished(job)
        ? [
            figure("time left", moving ? duration(Math.max(job.seconds_left, 1)) : "–"),
            figure("steps per second", moving ? rate(job.steps_per_second) : "–"),
            figure("rows per second", moving ? rate(rowsPerSecond) : "–"),
          ]
        : [figure("steps", whole(job.step)), figure("time in steps", job.step ? duration(job.train_seconds) : "–")],
      figure("objective", number(job.metrics.objective)),
      figure(...headline(job))),
  ];
}

// A worker keeps its colour while others come and go, so that moving shards stand out.
let places = new Map();

function placeWorkers(shares) {
  const names = new Set(shares.map((share) => share.worker));
  places = new Map([...places].filter(([name]) => names.has(name)));
  const taken = new Set(places.values());
  let free = 0;
  for (const name of names) {
    while (taken.has(free)) free += 1;
    if (!places.has(name)) places.set(name, free++);
  }
}

function shards(job) {
  const title = heading("Shards", `${job.spec.shards}, each with up to ${count(job.spec.batch_size, "row")} a step`);
  if (!isUnfinished(job)) return [title, h("p.empty", "The job has ended, so no worker holds its shards.")];
  placeWorkers(job.shares);
  const paint = (name) => colour(places.get(name) + 2); // the first two usually mean jobs
  const holders = new Map(job.shares.flatMap((share) => share.shards.map((k) => [k, share.worker])));
  const numbered = job.spec.shards <= NUMBERED_SHARDS;
  const cell = (_, k) => holders.has(k)
    ? h("span.held", { title: `Shard ${k}: ${holders.get(k)}`, style: { background: paint(holders.get(k)) } }, numbered && `${k}`)
    : h("span", { title: `Shard ${k}` }, numbered && `${k}`);
  const classed = job.shares.some((share) => share.arithmetic);
  const rows = job.shares.map((share) => h("tr",
    h("td.words", swatch(share.shards.length ? paint(share.worker) : "var(--line)"), share.worker),
    h(share.reason ? "td.words.faint" : "td.words", { title: share.reason }, firstLine(share.reason) || share.ranges),
    classed && h("td.faint", share.arithmetic || "–"),
    h("td.tight.right", share.answer_seconds ? duration(share.answer_seconds) : "–")));
  return [
    title,
    h(numbered ? "div.deck" : "div.deck.small", Array.from({ length: job.spec.shards }, cell)),
    rows.length
      ? table(["Worker", "Shards", classed && "Arithmetic", h("th.right", "Answers in")], rows)
      : h("p.empty", "No worker holds a shard."),
    job.spreading && h("p.spreading.faint", job.spreading),
  ];
}

function stepTime(job) {
  const seconds = (key) => job.step_time[key] ?? 0;
  const total = PHASES.reduce((sum, [key]) => sum + seconds(key), 0);
  const aside = total && `${duration(total)} a step${isUnfinished(job) ? ", lately" : ""}`;
  const title = heading("Where a step's time goes", aside);
  if (!total) {
    return [title, h("p.empty", isUnfinished(job) ? "No steps are being made." : "No steps are on record.")];
  }
  const share = (key) => `${Math.round((100 * seconds(key)) / total)}%`;
  return [
    title,
    h("div.stack", PHASES.map(([key, , paint]) => seconds(key) && h("span", { style: { width: share(key), background: paint } }))),
    h("table.phases", h("tbody", PHASES.map(([key, label, paint]) => h("tr",
      h("td", swatch(paint), label),
      h("td.tight.right.faint", duration(seconds(key))),
      h("td.tight.right", share(key)))))),
    job.diagnosis && h("p.diagnosis", job.diagnosis),
  ];
}

function spec(job) {
  const pair = (name, value, kind = "div") => h(kind, h("dt", name), h("dd", { title: value }, option(value)));
  const options = Object.entries(job.spec).filter(([, value]) => value !== "");
  const more = job.label_count - job.labels.length;
  return [
    heading("Spec", "with every default resolved"),
    h("dl.spec",
      options.map(([name, value]) => pair(name.replaceAll("_", " "), value)),
      job.label_count && pair("classes", job.labels.join(", ") + (more ? ` and ${more} more` : ""), "div.wide"),
      job.data_name && pair("data", job.data_name, "div.wide"),
      pair("data set", job.dataset, "div.wide"),
      job.weights_sha256 && pair("weights sha256", job.weights_sha256, "div.wide")),
    h("ul.notes.faint", job.notes.map((note) => h("li", note))),
  ];
}

export function showJob(job) {
  fill(byId("summary"), summary(job));
  fill(byId("shards"), shards(job));
  fill(byId("step-time"), stepTime(job));
  const timeline = () => [heading("Timeline of this job"), eventList(job.events)];
  fillFor([job.name, job.events.at(-1)], byId("timeline"), timeline);
  fillFor([job.name, job.created, job.state], byId("spec"), () => spec(job));
}
