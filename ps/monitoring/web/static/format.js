// Numbers and times as text. The formats are made once, since making one is slow.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat("en", TIME);
const EARLIER = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", ...TIME });

export const whole = (value) => WHOLE.format(value);
export const count = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rate = (value) => (value < 10 ? value.toPrecision(2) : whole(value));

export function number(value) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e4) ? value.toExponential(2) : value.toPrecision(4);
}

export const percentage = (share) => `${(100 * share).toFixed(2)}%`;

/** A value in a job's spec. */
export const option = (value) =>
  typeof value === "number" && !Number.isInteger(value) ? `${Number(value.toPrecision(4))}` : `${value}`;

/** Rounded down, so that only a finished job shows 100%. */
export const done = (job) => `${Math.floor((100 * job.step) / job.steps)}%`;

export function duration(seconds) {
  if (seconds < 0.9995e-3) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${Number((seconds * 1e3).toPrecision(3))} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${minutes ? `${minutes} min ` : ""}${Math.round(seconds) % 60} s`;
}

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  return (date.toDateString() === new Date().toDateString() ? TODAY : EARLIER).format(date);
}

export const SCORES = { accuracy: "Accuracy", rmse: "RMSE", auc: "AUC", average_precision: "Average precision", log_loss: "Log loss", r2: "R²" };

/** The one score that says most about a job, as [label, value]. */
export function headline({ metrics, own_metrics: [own] }) {
  for (const part of ["test", "validation", "train"]) {
    if (own && typeof metrics[`${part}_${own}`] === "number") return [`${part} ${own}`, number(metrics[`${part}_${own}`])];
    const [accuracy, rmse] = [metrics[`${part}_accuracy`], metrics[`${part}_rmse`]];
    if (typeof accuracy === "number") return [`${part} accuracy`, percentage(accuracy)];
    if (typeof rmse === "number") return [`${part} RMSE`, number(rmse)];
    if (typeof metrics[`${part}_loss`] === "number") return [`${part} loss`, number(metrics[`${part}_loss`])];
  }
  return ["score", "–"];
}

export const firstLine = (text) => text.split("\n")[0];
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
