// The catalog of series, and the list in which they are searched and chosen.
"use strict";

const LISTED_AT_ONCE = 100;

// All series, in the order of their names. `held` has the ids of those with open results in the serving process.
class Catalog {
  constructor({ series = [], held = [], timelines = [] } = {}) {
    const pipelines = new Set(series.map((names) => names[3]));
    const describe = (names, place) => {
      const [key, field, summary, pipeline, kind, type] = names;
      const title = [key === "" ? "(empty key)" : key, field].filter((name) => name !== null).join(" · ");
      const own = pipelines.size > 1 ? `${pipeline} / ${summary}` : summary;
      const timed = timelines.includes(type);
      const sort = type + (kind === "row" && !timed ? ", rows" : "");
      const name = title ? `${title} · ${own}` : own;
      const id = JSON.stringify(names.slice(0, 5));
      return {
        id,
        names,
        place,
        key,
        kind,
        timed,
        name,
        title: title || own,
        detail: title ? `${own} · ${sort}` : sort,
        text: `${name} ${type}`.toLowerCase(),
      };
    };
    this.all = series.map(describe);
    this.held = new Set(held.map((place) => this.all[place].id));
    this.all.sort((a, b) => NATURAL(a.name, b.name));
    this.byId = new Map(this.all.map((one) => [one.id, one]));
  }

  // The series whose names hold every word. Those of a key that is named exactly come first.
  search(text) {
    const sought = text.trim().toLowerCase();
    const words = sought.split(/\s+/);
    const found = this.all.filter((one) => words.every((word) => one.text.includes(word)));
    const isExact = (one) => [sought, ...words].includes(one.key?.toLowerCase());
    return sought ? [...found.filter(isExact), ...found.filter((one) => !isExact(one))] : found;
  }
}

// The search field and its list of series. The focus stays on the field or on the list as a whole, so no change to the
// list's items can take it away.
class Finder {
  #page;
  #found = [];
  #listed = LISTED_AT_ONCE;
  #first = 0; // The document holds only a part of a long list, from this place on.
  #active = 0;
  #for = [];
  #list = byId("series");
  #search = byId("search");

  constructor(page) {
    this.#page = page;
    this.#search.oninput = () => page.change({ search: this.#search.value }, false);
    this.#search.onkeydown = this.#list.onkeydown = (event) => this.#press(event);
    this.#list.onscroll = () => this.#extend();
    byId("compare").onclick = () => page.showOnly(this.#found.slice(0, MOST_CARDS));
  }

  show() {
    const { catalog, view } = this.#page;
    if (this.#search.value !== view.search) this.#search.value = view.search;
    if (catalog !== this.#for[0] || view.search !== this.#for[1]) {
      const isNew = view.search !== this.#for[1];
      const [active, place] = [this.#found[this.#active], this.#active];
      this.#found = catalog.search(view.search);
      this.#for = [catalog, view.search];
      this.#active = isNew
        ? 0
        : Math.max(
            0,
            this.#found.findIndex(({ id }) => id === active?.id),
          );
      if (isNew) [this.#first, this.#listed, this.#list.scrollTop] = [0, LISTED_AT_ONCE, 0];
      else if (this.#first) this.#first = Math.max(0, this.#first + this.#active - place);
      else this.#listed += Math.max(0, this.#active - place);
      this.#fill();
    }
    const [found, all] = [this.#found.length, catalog.all.length];
    say(byId("found"), (found < all ? `${exact(found)} of ` : "") + counted(all, "series"));
    say(byId("compare"), found > 1 && (found > MOST_CARDS ? `Show the first ${MOST_CARDS}` : "Show all"));
    this.#mark();
  }

  // Items that stay keep their nodes, so the browser holds the list's scroll position on them.
  #fill() {
    const old = new Map([...this.#list.children].map((node) => [node.dataset.series, node]));
    const items = this.#found
      .slice(this.#first, this.#first + this.#listed)
      .map((series) => old.get(series.id) ?? this.#item(series));
    const kept = new Set(items);
    for (const node of old.values()) if (!kept.has(node)) node.remove();
    items.forEach((node, i) => {
      if (this.#list.children[i] !== node) this.#list.insertBefore(node, this.#list.children[i] ?? null);
      Object.assign(node, {
        id: `series-${this.#first + i}`,
        ariaPosInSet: this.#first + i + 1,
        ariaSetSize: this.#found.length,
      });
    });
  }

  #item(series) {
    const box = element("span", { className: "box", title: "Add to the view, or take out of it" });
    const names = element(
      "span",
      { className: "names" },
      oneLine(series.title),
      element("span", { className: "quiet" }, oneLine(series.detail)),
    );
    const node = element("div", { role: "option" }, box, names);
    node.dataset.series = series.id;
    node.onclick = (event) => {
      this.#active = this.#found.findIndex(({ id }) => id === series.id);
      this.#choose(event.target === box || event.ctrlKey || event.metaKey || event.shiftKey);
    };
    return node;
  }

  #mark() {
    const { view, catalog, isReplica } = this.#page;
    const shown = new Set(view.cards.map(({ id }) => id));
    [...this.#list.children].forEach((node, i) => {
      node.ariaSelected = shown.has(node.dataset.series);
      node.classList.toggle("active", this.#first + i === this.#active);
      node.classList.toggle("elsewhere", isReplica && !catalog.held.has(node.dataset.series));
    });
    for (const node of [this.#list, this.#search]) node.setAttribute("aria-activedescendant", `series-${this.#active}`);
  }

  #extend() {
    const { scrollTop, clientHeight, scrollHeight } = this.#list;
    const earlier = scrollTop < clientHeight ? Math.min(this.#first, LISTED_AT_ONCE) : 0;
    const later = scrollTop + 2 * clientHeight > scrollHeight && this.#first + this.#listed < this.#found.length;
    if (!earlier && !later) return;
    [this.#first, this.#listed] = [this.#first - earlier, this.#listed + (earlier || LISTED_AT_ONCE)];
    this.#fill();
    this.#mark();
  }

  #choose(besides) {
    const series = this.#found[this.#active];
    if (series) besides ? this.#page.toggle(series) : this.#page.showOnly([series]);
    this.#mark();
  }

  #press(event) {
    const inList = event.target === this.#list;
    const step = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: 10,
      PageUp: -10,
      ...(inList && { Home: -Infinity, End: Infinity }),
    }[event.key];
    if (event.key === "Enter" || (inList && event.key === " ")) this.#choose(event.shiftKey || event.key === " ");
    else if (step && this.#found.length) this.#goTo(clamp(this.#active + step, 0, this.#found.length - 1));
    else return;
    event.preventDefault();
  }

  #goTo(place) {
    this.#active = place;
    if (place < this.#first || place >= this.#first + this.#listed) {
      [this.#first, this.#listed] = [Math.max(0, place - LISTED_AT_ONCE / 2), LISTED_AT_ONCE];
      this.#fill();
    }
    this.#mark();
    byId(`series-${place}`).scrollIntoView({ block: "nearest" });
  }
}
