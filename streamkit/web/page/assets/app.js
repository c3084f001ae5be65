// The page as a whole: the view, its cards, and the refresh from a server.
"use strict";

const STATUS_MS = 2000;
const STALE_MS = 30_000; // Other processes may write to the same sink, so it is read at least this often.
const REST = 5; // After a refresh the page rests so many times as long, so that the service has time for its stream.

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Holds the view and its cards, and keeps them in step with the address and the data.
class Page {
  source = byId("data-catalog") ? new ReportSource() : new ServerSource();
  view = readAddress();
  catalog = new Catalog();
  axis = new Axis(this);
  stamp = 0; // It rises whenever the data may have changed.
  #status = null;
  #listed = false;
  #hasShown = false;
  #cards = new Map();
  #finder = new Finder(this);
  #health = new HealthPanel();

  get isReplica() {
    return Boolean(this.#status?.tasks);
  }

  // Every change that the reader makes to the view comes here. A `step` is one that Back undoes.
  change(change, step = true) {
    this.view = { ...this.view, ...change };
    writeAddress(this.view, step);
    this.#show();
  }

  showOnly(series) {
    this.change({ cards: series.map(newCard), key: null });
  }

  toggle(series) {
    const others = this.view.cards.filter(({ id }) => id !== series.id);
    if (this.#cards.get(series.id)?.node.contains(document.activeElement)) byId("cards").focus();
    if (others.length === MOST_CARDS)
      return say(byId("notice"), `At most ${MOST_CARDS} series are shown at once. Close one first.`);
    this.change({ cards: others.length < this.view.cards.length ? others : [...others, newCard(series)], key: null });
  }

  draw() {
    const cards = [...this.#cards.values()];
    this.axis.fit(cards);
    for (const card of cards) card.draw();
  }

  async start() {
    onpopstate = () => this.change(readAddress(), false);
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(byId("cards"));
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      this.source.useToken(byId("token").value.trim());
      this.#askForStatus(true);
    };
    await this.#askForStatus();
    if (!this.source.served) return this.#refresh();
    this.#keepRefreshing();
    for (;;) {
      await pause(STATUS_MS);
      if (!document.hidden && byId("login").hidden) await this.#askForStatus();
    }
  }

  async #askForStatus(typed = false) {
    try {
      this.#status = await this.source.status();
    } catch (error) {
      if (!(error instanceof Trouble)) throw error;
      if (!(error instanceof TokenNeeded)) return this.#health.showTrouble(error.message);
      this.#health.show({});
      [byId("login").hidden, byId("content").hidden] = [false, true];
      say(
        byId("refused"),
        this.source.token && (typed ? "That is not the token." : "The token has changed. Enter the new one."),
      );
      return byId("token").select();
    }
    [byId("login").hidden, byId("content").hidden] = [true, false];
    document.title = `${this.#status.title} · streamkit`;
    say(byId("title"), this.#status.title);
    byId("follow").hidden = !this.source.served;
    this.#health.show(this.#status, this.catalog);
  }

  async #keepRefreshing() {
    for (let [version, due] = [null, 0]; ; await pause(200)) {
      const began = performance.now();
      const isOutdated = this.#status && (this.#status.version !== version || began > due);
      if (!isOutdated || !byId("login").hidden || (document.hidden && this.#listed)) continue;
      version = this.#status.version;
      const isSettled = await this.#refresh();
      due = isSettled ? performance.now() + STALE_MS : 0;
      await pause(clamp(REST * (performance.now() - began), STATUS_MS / 2, isSettled ? Infinity : 5 * STATUS_MS));
    }
  }

  // Loads the catalog and the cards again, and tells whether all that the view names could be shown.
  async #refresh() {
    let trouble = "";
    try {
      const listing = await this.source.catalog();
      if (listing) this.catalog = new Catalog(listing);
      this.#listed = true;
    } catch (error) {
      if (!(error instanceof Trouble)) throw error;
      trouble = error.message;
    }
    say(byId("trouble"), !this.#cards.size && byId("problems").hidden && trouble);
    this.stamp++;
    await this.#show();
    return (
      !trouble &&
      this.#cards.size > 0 &&
      byId("notice").hidden &&
      !document.querySelector("section > .alert:not([hidden])")
    );
  }

  async #show() {
    if (!this.#listed) return;
    this.#resolveKey();
    const known = this.view.cards
      .filter(({ id }) => this.catalog.byId.has(id) || this.#cards.has(id))
      .map(({ id }) => id);
    if (String(known) !== String([...this.#cards.keys()])) this.#arrange(known);
    document.querySelector("nav").hidden = this.catalog.all.length < 2 && known.length === this.catalog.all.length;
    this.#finder.show();
    say(byId("notice"), this.#notice(this.view.cards.filter(({ id }) => !known.includes(id))));
    this.draw();
    const cards = this.#cards;
    await Promise.all([...cards.values()].map((card) => card.load()));
    if (this.view.range) this.axis.unsettle();
    else if (cards === this.#cards) this.axis.settle();
  }

  // Turns the view's `key`, or at first the catalog's first key, into cards. They go into the address, so that a key
  // that turns up later does not take their place.
  #resolveKey() {
    const { key, cards } = this.view;
    if (cards.length || (key === null && this.#hasShown)) return;
    const wanted = key ?? this.catalog.all[0]?.key;
    const own = this.catalog.all.filter((series) => series.key === wanted).slice(0, MOST_CARDS / 2);
    if (!own.length) return;
    this.view = { ...this.view, cards: own.map(newCard), key: null };
    writeAddress(this.view, false);
  }

  #arrange(ids) {
    for (const [id, card] of this.#cards) if (!ids.includes(id)) card.remove();
    this.#cards = new Map(ids.map((id) => [id, this.#cards.get(id) ?? new Card(this, this.catalog.byId.get(id))]));
    [...this.#cards.values()].forEach(({ node }, i) => {
      if (byId("cards").children[i] !== node) byId("cards").insertBefore(node, byId("cards").children[i] ?? null);
    });
    this.#hasShown = true;
    this.axis.unsettle();
  }

  #notice(unknown) {
    const { key, cards } = this.view;
    const names = [
      ...unknown.map(({ id }) => `series ${shortened(id, 120)}`),
      ...(key !== null && !cards.length ? [`key "${shortened(key, 120)}"`] : []),
    ];
    const leftOut = this.#status.left_out;
    return [
      names.length && `These results have no ${names.join(", and no ")}.`,
      names.length && this.isReplica && "Another replica may hold it, and not have written it yet.",
      !names.length &&
        !cards.length &&
        (this.catalog.all.length ? "Choose a series from the list." : "There are no results yet."),
      leftOut &&
        `This report had no room for ${counted(leftOut, "series")}. The command streamkit serve shows them all.`,
    ]
      .filter(Boolean)
      .join(" ");
  }
}

const page = new Page();

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  page.draw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(prefersDark.matches);
page.start();
