// A line chart in SVG, with a hover box and zoom. It listens to the mouse alone, so on a touch screen
// a swipe scrolls the page, and a tap shows the box.

import { byId, fill, h, show, svg } from "./dom.js";
import { scale, tickLabel } from "./scale.js";

const FEW_POINTS = 30;
// In pixels.
const [TOP, RIGHT, BOTTOM, LEAST_LEFT, DIGIT, GAP, LEAST_DRAG, NEAR] = [8, 16, 40, 56, 7, 14, 8, 12];
// A diverging job's numbers could overflow the arithmetic here, or the browser's coordinates.
const LARGEST = 1e290;
const bounded = (value, low, high) => Math.min(Math.max(value, low), high);

export class Plot {
  #node;
  #chart = null;
  #zoom = null; // [from, to] on the horizontal axis
  #frame = null; // the box inside the axes, and what is drawn in it
  #dragFrom = null;
  #cursor = h("div.cursor", { hidden: "" });
  #picture = h("div");

  constructor(node) {
    this.#node = node;
    node.append(this.#picture, this.#cursor);
    new ResizeObserver(() => this.#draw()).observe(node);
    node.addEventListener("mousedown", (event) => (this.#dragFrom = event.button ? null : this.#pixel(event)));
    node.addEventListener("mousemove", (event) => this.#hover(event));
    node.addEventListener("mouseleave", () => this.#unhover());
    node.addEventListener("dblclick", () => this.#zoomTo(null));
    addEventListener("mouseup", (event) => this.#endDrag(event));
    addEventListener("scroll", () => this.#unhover());
  }

  /**
   * Each of `lines` has `x` in rising order, `y`, a `colour` and a `style`, which is a class.
   * `describe` makes the hover box from a list of {line, x, y}. A zoom lasts until `view` changes.
   */
  show(chart) {
    if (chart.view !== this.#chart?.view) this.#zoom = null;
    this.#chart = chart;
    this.#node.data = chart.lines; // for tests and benchmarks
    this.#draw();
  }

  #draw() {
    const { clientWidth, clientHeight } = this.#node;
    if (!this.#chart || !clientWidth) return;
    const { lines, title, logarithmic, percent } = this.#chart;
    const drawable = ({ y }) => y !== null && Math.abs(y) < LARGEST && (!logarithmic || y > 1 / LARGEST);
    const paths = lines.map((line) => line.x.map((x, k) => ({ line, x, y: line.y[k] })).filter(drawable));
    const [from, to] = this.#zoom ?? [0, Math.max(0, ...lines.map(({ x }) => x.at(-1))) || 1];
    const visible = paths.map((points) => points.filter(({ x }) => from <= x && x <= to));
    const heights = (visible.flat().length > 1 ? visible : paths).flat().map(({ y }) => y);
    const [across, up] = [scale([from, to]), scale(heights.length ? heights : [1], { logarithmic, margin: 0.06 })];

    const height = clientHeight - TOP - BOTTOM;
    const levels = up.ticks(Math.round(height / 30)).map((y) => [y, percent ? `${tickLabel(100 * y)}%` : tickLabel(y)]);
    const left = Math.max(LEAST_LEFT, ...levels.map(([, label]) => DIGIT * label.length + 8));
    const width = clientWidth - left - RIGHT;
    const X = (x) => (width * across.place(x)).toFixed(1);
    const Y = (y) => (height * bounded(1 - up.place(y), -1e3, 1e3)).toFixed(1);
    const curve = (points, k) => svg(`g.curve.${lines[k].style}`, { color: lines[k].colour },
      svg("polyline", { points: points.map(({ x, y }) => `${X(x)},${Y(y)}`).join(" ") }),
      points.length < FEW_POINTS && visible[k].map(({ x, y }) => svg("circle", { cx: X(x), cy: Y(y), r: 2.5 })));
    const spacing = Math.max(50, DIGIT * tickLabel(Math.round(to)).length + 24);
    fill(this.#picture, svg("svg", { width: clientWidth, height: clientHeight },
      svg("g", { transform: `translate(${left} ${TOP})` },
        levels.map(([y, label]) => svg("g.y-tick", { transform: `translate(0 ${Y(y)})` },
          svg("line", { x2: width }), svg("text", { x: -6, y: 4 }, label))),
        across.ticks(Math.max(width / spacing, 2)).map((x) => svg("g.x-tick", { transform: `translate(${X(x)})` },
          svg("line", { y2: height }), svg("text", { y: height + 15 }, tickLabel(x)))),
        svg("text", { x: width / 2, y: height + 34 }, title),
        // An inner <svg> clips. This one leaves room for a marker on its edge.
        svg("svg", { x: -4, width: width + 8, height, viewBox: `-4 0 ${width + 8} ${height}` }, paths.map(curve)))));
    this.#frame = { left, width, height, visible, valueAt: (pixel) => from + ((to - from) * pixel) / width };
  }

  /** From the vertical axis. */
  #pixel({ clientX }) {
    const { left = 0, width = 0 } = this.#frame ?? {};
    return bounded(clientX - this.#node.getBoundingClientRect().left - left, 0, width);
  }

  #hover(event) {
    if (!this.#frame) return;
    const { left, height, visible, valueAt } = this.#frame;
    const pixel = this.#pixel(event);
    const [start, end] = [pixel, this.#dragFrom ?? pixel].sort((a, b) => a - b);
    const box = { left: left + start, width: end - start + 1, top: TOP, height };
    for (const [side, value] of Object.entries(box)) this.#cursor.style[side] = `${value}px`;
    this.#cursor.hidden = false;

    const distance = ({ x }) => Math.abs(x - valueAt(pixel));
    const nearest = (points) => points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const drawn = visible.filter((points) => points.length);
    const passing = drawn.filter((points) => points[0].x <= valueAt(pixel + NEAR) && valueAt(pixel - NEAR) <= points.at(-1).x);
    show("hover", passing.length > 0);
    const hover = byId("hover");
    fill(hover, this.#chart.describe(passing.map(nearest)));
    const { clientWidth, clientHeight } = document.documentElement;
    const beside = event.clientX + GAP + hover.offsetWidth < clientWidth ? GAP : -GAP - hover.offsetWidth;
    hover.style.left = `${Math.max(event.clientX + beside, 4)}px`;
    hover.style.top = `${Math.max(Math.min(event.clientY + GAP, clientHeight - hover.offsetHeight - 4), 4)}px`;
  }

  #unhover() {
    this.#cursor.hidden = true;
    show("hover", false);
  }

  #endDrag(event) {
    const ends = [this.#dragFrom ?? NaN, this.#pixel(event)].sort((a, b) => a - b);
    this.#dragFrom = null;
    if (ends[1] - ends[0] >= LEAST_DRAG) this.#zoomTo(ends.map(this.#frame.valueAt));
  }

  #zoomTo(range) {
    this.#zoom = range;
    this.#unhover();
    this.#draw();
  }
}
