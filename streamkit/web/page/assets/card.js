// One series: its timeline, and its windows. The card loads what the view asks for, and tells `page` of changes.
"use strict";

class Card {
  extent = null; // These are the times of the series' first and last records, once they are known.
  #page;
  #series;
  #timeline;
  #windows;
  #details;
  #timed;
  #loaded = {}; // It says what the timeline and the window were last loaded for.
  #shownWindow = null;
  #wantedNumber = null;

  #note = element("p", { className: "quiet", hidden: true });
  #trouble = element("p", { className: "alert", role: "alert", hidden: true });

  constructor(page, series) {
    this.#page = page;
    this.#series = series;
    this.#timed = series.timed;
    this.#timeline = new Timeline(page.axis, series.name);
    this.#windows = new WindowPanel(
      series,
      (number) => this.#turnTo(number),
      (figure, edges) => this.#zoom(figure, edges),
    );
    this.#details = element(
      "details",
      { className: "windows" },
      element("summary", {}, "Windows and their certificates"),
      this.#windows.node,
    );
    this.#details.firstChild.onclick = (event) => {
      event.preventDefault(); // The address says whether it is open.
      this.#change({ window: this.#details.open ? null : "" });
    };
    const close = button("×", `Close ${shortened(series.name, 60)}`, () => page.toggle(series));
    const title = element(
      "h2",
      {},
      oneLine(series.title),
      element("span", { className: "quiet" }, oneLine(series.detail)),
    );
    const head = element("div", { className: "head" }, title, close);
    this.node = element("section", {}, head, this.#timeline.node, this.#details, this.#note, this.#trouble);
  }

  get gutter() {
    return this.#timeline.chart.gutter;
  }

  get #state() {
    return this.#page.view.cards.find(({ id }) => id === this.#series.id) ?? newCard(this.#series);
  }

  get #showsWindows() {
    return !this.#timed || this.#state.window !== null;
  }

  // Loads whatever the view or new data have outdated. After a failure the card keeps what it shows.
  load = oneAtATime(async () => {
    this.node.ariaBusy = true;
    try {
      if (this.#timed) await this.#loadTimeline();
      if (this.#showsWindows) await this.#loadWindow();
      say(this.#trouble, "");
    } catch (error) {
      if (!(error instanceof Trouble)) throw error;
      say(
        this.#trouble,
        `${error.message}${this.#loaded.timeline || this.#loaded.window ? " What is shown may be out of date." : ""}`,
      );
    }
    this.#page.draw();
    this.node.ariaBusy = false;
  });

  draw() {
    const elsewhere = this.#page.isReplica && !this.#page.catalog.held.has(this.#series.id);
    say(
      this.#note,
      elsewhere &&
        "This replica has no open window of this key. It shows what is written, and not what another replica still holds.",
    );
    this.#details.classList.toggle("always", !this.#timed);
    this.#details.open = this.#showsWindows;
    this.#timeline.chart.draw();
    if (this.#showsWindows) this.#windows.draw(this.#state.zooms);
  }

  remove() {
    this.#timeline.chart.remove();
    this.#windows.remove();
    this.node.remove();
  }

  async #loadTimeline() {
    const { source, axis, stamp } = this.#page;
    const [asked, wanted, before] = [axis.asked, [axis.subject, stamp], this.#loaded.timeline];
    if (String(wanted) === String(before)) return;
    const view = await source.timeline(this.#series, asked);
    this.#loaded.timeline = wanted;
    if (!view) return void (this.#timed = false);
    if (view.first !== undefined)
      this.extent = [
        Math.min(view.first, this.extent?.[0] ?? Infinity),
        Math.max(view.last, this.extent?.[1] ?? -Infinity),
      ];
    // While it follows new data, the range has moved on by what has just come.
    if (asked?.[1] === null) this.#page.draw();
    const range = asked?.[1] === null ? axis.range : asked;
    this.#timeline.show(
      range === asked ? view : { ...zoomedTimeline(view, ...range), coarse: false },
      range,
      wanted[0] === before?.[0],
    );
  }

  async #loadWindow() {
    const { source, view, stamp } = this.#page;
    const [number, named, before] = [this.#wantedNumber, this.#state.window, this.#loaded.window];
    const asked = (id) => [String([id, view.range, view.follow]), stamp];
    if (number === null && String(asked(named)) === String(before)) return;
    // When only the data is new, the window that is being read stays.
    const steady = asked(named)[0] === before?.[0];
    const id = named || (steady && !view.follow ? this.#shownWindow : null);
    const answer = await source.window(this.#series, view.range, number === null ? { id } : { number });
    if (!answer) throw new Trouble("This series has no result yet.");
    const outline = answer.window.figures.some(({ shape }) => shape === "cap") ? await source.outline() : null;
    if (this.#wantedNumber !== number) return; // A further step is waiting for its turn.
    [this.#wantedNumber, this.#shownWindow] = [null, answer.window.id];
    this.#loaded.window = asked(number === null ? named : answer.window.id);
    if (number !== null) this.#change({ window: answer.window.id });
    this.#windows.show(answer, outline);
    if (answer.trend && !this.#timed) {
      this.extent = [answer.trend.start[0], answer.trend.end.at(-1)];
      this.#timeline.showTrend(answer.trend, steady);
    }
  }

  #turnTo(number) {
    this.#wantedNumber = number;
    this.load();
  }

  #zoom(figure, edges) {
    const { [figure]: _, ...others } = this.#state.zooms;
    this.#change({ window: this.#shownWindow, zooms: edges ? { ...others, [figure]: edges.map(String) } : others });
  }

  #change(change) {
    // A figure over time loses its zoom in another window, whereas a map keeps it.
    const reset = this.#timed && change.window !== this.#state.window ? { zooms: {} } : {};
    this.#page.change({
      cards: this.#page.view.cards.map((card) =>
        card.id === this.#series.id ? { ...card, ...reset, ...change } : card,
      ),
    });
  }
}
