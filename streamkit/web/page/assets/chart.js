// A plot on the time axis that all cards share. Plotly only draws it: the pointer, touch and keys are handled here.
"use strict";

const CHART_MARGIN = { r: 8, t: 6, b: 40 };
const REACH = 12; // A mark is found from so many pixels to its side.

function valueTicks([low, high]) {
  const rough = high / 5 - low / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((size) => size * power >= rough);
  const first = Math.ceil(low / step);
  const tickvals = Array.from(
    { length: clamp(Math.floor(high / step) - first + 1, 0, 8) },
    (_, i) => (first + i) * step + 0,
  );
  return { tickvals, ticktext: tickvals.map((value) => rounded(value, step)) };
}

// `content` has a function `traces`, and `marks`. A mark is { start, end, low, high, points, words }, in the order of time.
// `points` are the [time, value] pairs that can be pointed at, and `words(value)` gives the lines to show for one.
class TimeChart {
  #axis;
  #content = { traces: () => [], marks: [] };
  #values = null;
  #pointed = null;
  #dragFrom = null;
  #drawn = [];

  #plot = element("div", { className: "plot timeline" });
  #dot = element("div", { className: "dot", hidden: true });
  #tip = element("div", { className: "tip", hidden: true, role: "status" });
  #choice = element("div", { className: "choice", hidden: true });
  node = element(
    "div",
    { className: "chart", tabIndex: 0, role: "application" },
    this.#plot,
    this.#choice,
    this.#dot,
    this.#tip,
  );

  // `axis` has the shared `range` and left `gutter`, and is changed through `zoomTo`.
  constructor(axis, name) {
    this.#axis = axis;
    Object.assign(this.node, {
      ariaLabel: `${name} over time. The arrows read values, up and down go to the extremes, plus and minus zoom, and 0 resets.`,
      onpointerdown: (event) => this.#down(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: (event) => this.#up(event),
      onpointercancel: () => this.#leave(),
      onpointerleave: (event) => event.pointerType === "touch" || this.#leave(),
      onblur: () => this.#leave(),
      ondblclick: () => axis.zoomTo(null),
      onkeydown: (event) => this.#press(event),
    });
  }

  // The pixels that the labels of the values need.
  get gutter() {
    return this.#values ? 12 + 7 * Math.max(...valueTicks(this.#values).ticktext.map((text) => text.length)) : 0;
  }

  // With `steady`, the scale of the values stays as it is unless the new ones leave it.
  take(content, steady) {
    this.#content = content;
    const [low, high] = content.marks.reduce(
      ([a, b], mark) => [Math.min(a, mark.low), Math.max(b, mark.high)],
      [Infinity, -Infinity],
    );
    if (!content.marks.length || (steady && this.#values && low >= this.#values[0] && high <= this.#values[1])) return;
    const margin =
      Math.max(high * 0.06 - low * 0.06, Math.abs(high) * 1e-12) * (low < high) || Math.abs(high) * 0.01 || 1;
    this.#values = [low - margin, high + margin];
  }

  draw() {
    const { range, gutter } = this.#axis;
    const wanted = [this.#content, String([range, gutter, this.node.clientWidth, colour("card")])];
    if (!range || !this.node.clientWidth || wanted.every((part, i) => part === this.#drawn[i])) return;
    const pointed = this.#pointed;
    this.#point(pointed && pointed.time >= range[0] && pointed.time <= range[1] ? pointed : null);
    this.#drawn = wanted;
    const fixed = { ...axis(""), automargin: false };
    const values = this.#values ? { ...valueTicks(this.#values), range: [...this.#values] } : { visible: false };
    const layout = {
      ...look(this.#plot),
      margin: { ...CHART_MARGIN, l: gutter },
      xaxis: {
        ...fixed,
        type: "date",
        range: range.map(moment),
        tickangle: 0,
        nticks: Math.round(this.node.clientWidth / 90),
        ticklabeloverflow: "hide past div",
      },
      yaxis: { ...fixed, ...values },
    };
    Plotly.react(this.#plot, this.#content.traces(), layout, { staticPlot: true });
  }

  remove() {
    Plotly.purge(this.#plot);
  }

  get #pixelsPerTime() {
    return (this.node.clientWidth - this.#axis.gutter - CHART_MARGIN.r) / (this.#axis.range[1] - this.#axis.range[0]);
  }

  #across = (time) => this.#axis.gutter + (time - this.#axis.range[0]) * this.#pixelsPerTime;
  #timeAt = (x) => clamp(this.#axis.range[0] + (x - this.#axis.gutter) / this.#pixelsPerTime, ...this.#axis.range);

  #downwards(value) {
    const [low, high] = this.#values;
    return (
      CHART_MARGIN.t + ((high - value) / (high - low)) * (this.node.clientHeight - CHART_MARGIN.t - CHART_MARGIN.b)
    );
  }

  #placeOf(event) {
    const box = this.node.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #down(event) {
    if (event.button !== 0 || !this.#axis.range) return;
    this.#move(event);
    this.#dragFrom = this.#placeOf(event)[0];
    this.node.setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (!this.#axis.range) return;
    const [x, y] = this.#placeOf(event);
    if (this.#dragFrom !== null && Math.abs(x - this.#dragFrom) > REACH / 2) {
      const [left, right] = [this.#dragFrom, x].map((edge) => this.#across(this.#timeAt(edge))).sort((a, b) => a - b);
      Object.assign(this.#choice.style, { left: `${left}px`, width: `${right - left}px` });
      this.#choice.hidden = false;
      return this.#point(null);
    }
    const [time, reach] = [this.#timeAt(x), REACH / this.#pixelsPerTime];
    const near = this.#content.marks.filter((mark) => mark.end >= time - reach && mark.start <= time + reach);
    const found = near.flatMap((mark) =>
      mark.points.map(([at, value]) => ({ mark, value, time: at ?? clamp(time, mark.start, mark.end) })),
    );
    const distance = (one) => Math.hypot(this.#across(one.time) - x, this.#downwards(one.value) - y);
    this.#point(found.length ? found.reduce((a, b) => (distance(b) < distance(a) ? b : a)) : null);
  }

  #up(event) {
    const [from, chosen] = [this.#dragFrom, !this.#choice.hidden];
    [this.#dragFrom, this.#choice.hidden] = [null, true];
    if (chosen) this.#axis.zoomTo([from, this.#placeOf(event)[0]].map(this.#timeAt).sort((a, b) => a - b));
  }

  #leave() {
    [this.#dragFrom, this.#choice.hidden] = [null, true];
    this.#point(null);
  }

  #press(event) {
    const { range } = this.#axis;
    if (!isPlainKey(event) || !range) return;
    const marks = this.#content.marks.filter((mark) => mark.end >= range[0] && mark.start < range[1]);
    const place = this.#pointed ? firstWhere(marks, (mark) => mark.start >= this.#pointed.mark.start) : null;
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -25, PageDown: 25, Home: -Infinity, End: Infinity }[event.key];
    const sign = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    const goTo = (mark, sign) => {
      const [at, value] = mark.points.reduce((a, b) => (sign * b[1] > sign * a[1] ? b : a));
      this.#point({ mark, value, time: at ?? clamp((mark.start + mark.end) / 2, ...range) });
    };
    if (event.key === "0") this.#axis.zoomTo(null);
    else if (event.key === "Escape") this.#point(null);
    else if (event.key in ZOOM_KEYS) this.#axis.zoomTo(scaled(range, ZOOM_KEYS[event.key], 0, this.#pointed?.time));
    else if (event.shiftKey && Math.abs(step) === 1) this.#axis.zoomTo(scaled(range, 1, step / 2));
    else if (step && marks.length)
      goTo(marks[clamp((place ?? (step > 0 ? -1 : marks.length)) + step, 0, marks.length - 1)], 1);
    else if (sign && marks.length)
      goTo(
        marks.reduce((a, b) => ((sign > 0 ? b.high > a.high : b.low < a.low) ? b : a)),
        sign,
      );
    else return;
    event.preventDefault();
  }

  #point(found) {
    this.#pointed = found;
    this.#dot.hidden = this.#tip.hidden = !found;
    if (!found) return;
    const [x, y] = [this.#across(found.time), this.#downwards(found.value)];
    const [first, ...others] = found.mark.words(found.value);
    this.#tip.replaceChildren(element("strong", {}, first), ...others.map((line) => element("div", {}, line)));
    Object.assign(this.#dot.style, { left: `${x}px`, top: `${y}px` });
    const [width, height] = [this.#tip.offsetWidth, this.#tip.offsetHeight];
    const left = clamp(x > this.node.clientWidth / 2 ? x - width - REACH : x + REACH, 0, this.node.clientWidth - width);
    Object.assign(this.#tip.style, {
      left: `${left}px`,
      top: `${y > this.node.clientHeight / 2 ? y - height - REACH : y + REACH}px`,
    });
  }
}
