// One axis of a chart: where a value lies on it, and which values are labelled.

const DECIMAL = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 });

/** In full, so that no two ticks read alike. */
export function tickLabel(value) {
  const size = Math.abs(value);
  return size && (size < 1e-4 || size >= 1e7) ? Number(value.toPrecision(12)).toExponential() : DECIMAL.format(value);
}

/** The multiples of a round step that lie in the range: at most `most` + 1 of them. */
function evenTicks(low, high, most, leastStep = 0) {
  const rough = Math.max((high - low) / most, leastStep);
  const step = [1, 2, 5, 10].map((k) => k * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, k) => (first + k) * step);
}

/** `low` and `high` are exponents of ten. */
function logTicks(low, high, most) {
  if (high - low < 1) return evenTicks(10 ** low, 10 ** high, most);
  const exponents = evenTicks(Math.floor(low), high, most, 1);
  const digits = 3 * (high - low) <= most + 1 ? [1, 2, 5] : [1];
  const ticks = exponents.flatMap((exponent) => digits.map((digit) => Number(`${digit}e${exponent}`)));
  return ticks.filter((tick) => low <= Math.log10(tick) && Math.log10(tick) <= high);
}

/** Spans the values, and `margin` of that span more at each end. `place` gives 0 at one end and 1 at the other. */
export function scale(values, { logarithmic = false, margin = 0 } = {}) {
  const warp = logarithmic ? Math.log10 : Number;
  let [low, high] = [Math.min, Math.max].map((pick) => warp(values.reduce((a, b) => pick(a, b))));
  const flat = high - low <= (logarithmic ? 1e-9 : 1e-9 * Math.abs(high) + 1e-300);
  const room = flat ? (logarithmic ? 0.1 : 0.1 * Math.abs(high) || 1) : margin * (high - low);
  [low, high] = [low - room, high + room];
  return {
    place: (value) => (warp(value) - low) / (high - low),
    ticks: (most) => (logarithmic ? logTicks : evenTicks)(low, high, most),
  };
}
