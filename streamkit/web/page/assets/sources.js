// Where the data comes from. Both sources give a status, a catalog, timelines, windows and the outline of the map.
"use strict";

// A failure whose message is a sentence for the reader.
class Trouble extends Error {}
class TokenNeeded extends Trouble {}

// Answers from the compressed data inside a report's own file.
class ReportSource {
  served = false;
  #unpacked = new Map();

  status = () => this.#data("status");
  catalog = async () => JSON.parse(byId("data-catalog").textContent);
  outline = () => this.#data("outline");

  async timeline(series, range) {
    const view = await this.#data(`timeline-${series.place}`, (all) => ({
      ...unpackedTimeline(all),
      detail: unpackedTimeline(all.detail),
    }));
    if (!view) return null;
    if (range && (range[0] > view.first || range[1] <= view.last)) return zoomedTimeline(view, ...range);
    return { ...view, records: view.records?.time.length <= RECORDS ? view.records : null };
  }

  async window(series, range, { id, number }) {
    const all = await this.#data(`windows-${series.place}`);
    if (!all) throw new Trouble("This report had no room for these windows. The command streamkit serve shows them.");
    const { windows, starts, trend } = all;
    const named = windows.findIndex((window) => window.id === id);
    const last = range ? firstWhere(starts, (start) => start >= range[1]) - 1 : Infinity;
    const place = named >= 0 ? named : clamp(number ?? last, 0, windows.length - 1);
    return { count: windows.length, leftOut: all.count - windows.length, number: place, window: windows[place], trend };
  }

  #data(name, prepare = (data) => data) {
    const unpack = async (text) => {
      const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
      return prepare(
        await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json(),
      );
    };
    const node = byId(`data-${name}`);
    const data = this.#unpacked.get(name) ?? (node && unpack(node.textContent));
    this.#unpacked.delete(name);
    this.#unpacked.set(name, data);
    if (this.#unpacked.size > 3 * MOST_CARDS) this.#unpacked.delete(this.#unpacked.keys().next().value);
    return data;
  }
}

// Asks a service, or `streamkit serve`.
class ServerSource {
  served = true;
  token = sessionStorage.getItem("streamkit-token");
  #version = "";
  #outline;

  useToken(token) {
    this.token = token;
    sessionStorage.setItem("streamkit-token", token);
  }

  status = () => this.#ask("status", undefined, 5);
  outline = async () => (this.#outline ??= await this.#ask("outline", null));

  // Gives null if the catalog has not changed.
  async catalog() {
    const catalog = await this.#ask("catalog", this.#version);
    this.#version = catalog?.version ?? this.#version;
    return catalog;
  }

  async timeline(series, range) {
    return unpackedTimeline(await this.#ask("timeline", { series: series.names, start: range?.[0], end: range?.[1] }));
  }

  window(series, range, choice) {
    return this.#ask("window", { series: series.names, end: range?.[1], ...choice });
  }

  async #ask(name, request, seconds = 110) {
    const options = {
      headers: this.token ? { Authorization: `Bearer ${this.token}` } : {},
      signal: AbortSignal.timeout(seconds * 1000),
      ...(request === undefined ? {} : { method: "POST", body: JSON.stringify(request) }),
    };
    let reply, text;
    try {
      reply = await fetch(`page/${name}`, options);
      text = await reply.text();
    } catch (error) {
      const late = ["TimeoutError", "AbortError"].includes(error.name);
      throw new Trouble(
        late ? "The service does not answer; it may be frozen or overloaded." : "The service cannot be reached.",
      );
    }
    if (reply.status === 401) throw new TokenNeeded("The service needs its token.");
    if (reply.ok) return JSON.parse(text);
    const cause = reply.headers.get("Content-Type") === "application/json" && JSON.parse(text).error;
    throw new Trouble(
      cause
        ? `The results cannot be read: ${cause}.`
        : `The service, or a proxy before it, failed with status ${reply.status}.`,
    );
  }
}
