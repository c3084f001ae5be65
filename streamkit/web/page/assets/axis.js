// The time axis that all cards share. Without a range in the address it is the whole period, as of the first drawing.
"use strict";

class Axis {
  gutter = 0;
  #page;
  #whole = null;
  #settled = false;
  #resets = 0;

  constructor(page) {
    this.#page = page;
    const act = (factor, shift) => () => this.range && this.zoomTo(scaled(this.range, factor, shift));
    const actions = {
      earlier: act(1, -0.5),
      later: act(1, 0.5),
      "zoom-in": act(0.5),
      "zoom-out": act(2),
      whole: () => this.zoomTo(null),
    };
    for (const [id, onclick] of Object.entries(actions)) byId(id).onclick = () => void onclick();
    byId("follow").onclick = () => page.change({ follow: !page.view.follow, range: page.view.range && this.range });
    byId("from").onchange = byId("until").onchange = () => this.#typed();
  }

  get range() {
    const { range, follow } = this.#page.view;
    if (!(range && follow && this.#whole)) return range ?? this.#whole;
    return [this.#whole[1] - (range[1] - range[0]), this.#whole[1]];
  }

  // The range for which timelines are loaded. While the view follows new data, its end is left open.
  get asked() {
    const { range, follow } = this.#page.view;
    if (follow) return range && [this.range[0], null];
    return range ?? (this.#settled ? this.#whole : null);
  }

  // A text that changes whenever the reader chooses another time, and never with new data.
  get subject() {
    const { range, follow } = this.#page.view;
    return String([range ?? this.#resets, follow]);
  }

  zoomTo(range) {
    if (!range) this.unsettle();
    const [start, end] = range?.map((time) => clamp(Math.round(time), EARLIEST, LATEST - 1)) ?? [];
    this.#page.change({
      range: range && [start, Math.max(end, start + 1)],
      follow: range ? false : this.#page.view.follow,
    });
  }

  // Lets the whole period be found anew. Once it is settled, new data no longer moves it.
  unsettle() {
    this.#settled = false;
    this.#resets++;
  }

  settle() {
    this.#settled = this.#whole !== null;
  }

  fit(cards) {
    const extents = cards.map((card) => card.extent).filter(Boolean);
    if (!this.#settled || this.#page.view.follow) {
      const [first, last] = [Math.min(...extents.map(([time]) => time)), Math.max(...extents.map(([, time]) => time))];
      const margin = last > first ? 0 : 1000;
      this.#whole = extents.length ? [Math.floor(first) - margin, Math.floor(last / 1000) * 1000 + 1000] : null;
    }
    this.gutter = Math.max(44, ...cards.map((card) => card.gutter));
    byId("time").hidden = !this.range && !(this.#page.source.served && cards.length);
    byId("time").classList.toggle("timeless", !this.range);
    byId("newer").hidden = Boolean(this.#page.view.range) || !extents.some(([, last]) => last > this.#whole?.[1]);
    byId("follow").ariaPressed = this.#page.view.follow;
    const texts = this.range?.map(moment) ?? [];
    [byId("from"), byId("until")].forEach((input, end) => {
      if (input.defaultValue !== texts[end] && !(this.#page.view.follow && input.matches(":focus")))
        input.value = input.defaultValue = texts[end] ?? "";
    });
  }

  #typed() {
    const range = [byId("from"), byId("until")].map((input) => parsedMoment(input.value));
    const fault = range.some(Number.isNaN)
      ? "Write a time as 2026-03-01 or 2026-03-01 12:00."
      : range[0] >= range[1] && "The end must be later than the start.";
    say(byId("time-fault"), fault);
    if (!fault) this.zoomTo(range);
  }
}
