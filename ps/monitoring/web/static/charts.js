// The learning curves of the chosen jobs, with their legend and hover box.

import { changeSetting, setting } from "./address.js";
import { byId, colour, fill, h, show, swatch } from "./dom.js";
import { SCORES, number, option, percentage, whole } from "./format.js";
import { isUnfinished } from "./overview.js";
import { Plot } from "./plot.js";

const AXES = { epoch: "epoch", step: "step", train_seconds: "seconds in steps" };
const plots = { loss: new Plot(byId("loss-chart")), score: new Plot(byId("score-chart")) };

let drawn = "";

for (const id of ["axis", "score"]) byId(id).addEventListener("change", ({ target }) => changeSetting(id, target.value));
byId("logarithmic").addEventListener("change", ({ target }) => changeSetting("scale", target.checked && "log"));

const hasSplit = (jobs, split) =>
  jobs.some((job) => Object.keys(job.evaluations[0] ?? {}).some((key) => key.startsWith(`${split}_`)));

/** For each job, the test curve solid, the validation curve dashed and the training curve dotted, unless it is alone. */
function curves(jobs, axis, trainKey, testKey) {
  const styles = {
    [trainKey]: hasSplit(jobs, "test") || hasSplit(jobs, "validation") ? "dotted" : "solid",
    [testKey]: "solid",
    [testKey.replace("test_", "validation_")]: "dashed",
  };
  return jobs.flatMap((job, k) => {
    const column = (key) => job.evaluations.map((each) => each[key] ?? null);
    return Object.entries(styles)
      .filter(([key]) => key in (job.evaluations[0] ?? {}))
      .map(([key, style]) => ({ job: k, name: key.replaceAll("_", " "), x: column(axis), y: column(key), colour: colour(k), style }));
  });
}

function batchLosses(jobs, axis) {
  return jobs.flatMap((job, k) => {
    if (!job.losses.length) return [];
    const unit = { step: 1, epoch: 1 / job.steps_per_epoch, train_seconds: job.train_seconds / (job.step || 1) }[axis];
    const [x, y] = [job.losses.map(([step]) => step * unit), job.losses.map(([, loss]) => loss)];
    return [{ job: k, name: "batch loss", x, y, colour: colour(k), style: "thin" }];
  });
}

/** For each job, the options in which the jobs differ, as text. */
function differences(jobs) {
  // The data's id stands in where the names do not tell the data apart.
  const distinct = (values) => new Set(values).size;
  const named = distinct(jobs.map((job) => job.data_name)) >= distinct(jobs.map((job) => job.dataset));
  const specs = jobs.map((job) => ({ data: named ? job.data_name : job.dataset.slice(0, 8), ...job.spec }));
  const columns = [...new Set(specs.flatMap(Object.keys))].flatMap((key) => {
    const values = specs.map((spec) => spec[key] ?? "");
    if (distinct(values) === 1) return [];
    const texts = distinct(values.map(option)) === distinct(values) ? values.map(option) : values;
    return [texts.map((text) => `${key.replaceAll("_", " ")} ${text === "" ? "–" : text}`)];
  });
  return jobs.map((_, k) => columns.map((column) => column[k]).join(" · ") || "the same data and options");
}

function strokes(jobs) {
  const styles = [["solid", "test"], ["dashed", "validation"]].filter(([, split]) => hasSplit(jobs, split));
  if (styles.length) styles.push(["dotted", "training"]);
  if (jobs.some((job) => job.losses.length)) styles.push(["thin", "batches"]);
  return styles.map(([kind, label]) => h("span.faint", h(`span.stroke.${kind}`), label));
}

function jobLabels(jobs) {
  const options = jobs.length > 1 ? differences(jobs) : [];
  return jobs.map((job, k) => h("div.job-label", swatch(colour(k)), h("div", h("b", job.name), " ", h("span.faint", options[k]))));
}

const hoverBox = (jobs, axis, format) => (points) =>
  jobLabels(jobs).map((label, k) => {
    const place = (x) => `${AXES[axis]} ${Number.isInteger(x) || x >= 1000 ? whole(x) : option(x)}`;
    const rows = points.filter(({ line }) => line.job === k).map(({ line, x, y }) =>
      h("div.point", h("span", h(`span.stroke.${line.style}`), line.name), h("b", format(y)), h("span.faint", place(x))));
    return rows.length && [label, rows];
  });

export function showCharts(jobs) {
  const scored = (key) =>
    jobs.some(({ evaluations: [first = {}] }) => `train_${key}` in first || `test_${key}` in first);
  const own = Object.fromEntries(jobs.flatMap((job) => job.own_metrics.map((name) => [name, name])));
  const scores = Object.entries({ ...own, ...SCORES }).filter(([key]) => scored(key));
  const anything = jobs.some((job) => job.evaluations.length || job.losses.length);
  byId("curves").classList.toggle("blank", !anything);
  byId("curves").classList.toggle("unscored", !scores.length);
  show("no-curves", !anything);
  const why = isUnfinished(jobs[0]) ? "The curves start with the first steps." : "The job ended before its first evaluation.";
  fill(byId("no-curves"), why);
  fill(byId("strokes"), strokes(jobs));
  fill(byId("legend"), jobs.length > 1 && jobLabels(jobs));
  fill(byId("score"), scores.map(([key, label]) => h("option", { value: key }, label)));
  if (!anything) return;

  // A score that these jobs lack stays in the address, for the next that have it.
  const among = (keys, wanted) => (keys.includes(wanted) ? wanted : (keys[0] ?? ""));
  const axis = (byId("axis").value = among(Object.keys(AXES), setting("axis")));
  const score = (byId("score").value = among(scores.map(([key]) => key), setting("score")));
  const logarithmic = (byId("logarithmic").checked = setting("scale") === "log");
  const view = JSON.stringify([jobs.map((job) => [job.name, job.created]), axis]);
  const data = jobs.map((job) => [job.evaluations.at(-1), job.losses.at(-1)]);
  const wanted = JSON.stringify([view, score, logarithmic, data]);
  if (wanted === drawn) return;
  drawn = wanted;

  const common = { view, title: AXES[axis] };
  const losses = [...batchLosses(jobs, axis), ...curves(jobs, axis, "objective", scored("log_loss") ? "test_log_loss" : "test_loss")];
  plots.loss.show({ ...common, lines: losses, logarithmic, describe: hoverBox(jobs, axis, number) });
  const percent = score === "accuracy";
  const lines = score ? curves(jobs, axis, `train_${score}`, `test_${score}`) : [];
  plots.score.show({ ...common, lines, percent, describe: hoverBox(jobs, axis, percent ? percentage : number) });
}
