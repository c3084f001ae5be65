// Where the data comes from. Both sources give an index of series, and one sheet of a series at a time.
"use strict";

class ReportSource {
  live = false;

  async index() {
    return JSON.parse(byId("index").textContent);
  }

  async sheet(series, wanted) {
    const { labels, packs } = JSON.parse(byId(`series-${series.stamp}`).textContent);
    const number = wanted < 0 ? labels.length - 1 : wanted;
    const bytes = Uint8Array.from(atob(packs[number]), (letter) => letter.charCodeAt(0));
    const unpacked = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return { labels, number, views: await new Response(unpacked).json() };
  }
}

class TokenNeeded extends Error {}

class LiveSource {
  live = true;
  token = sessionStorage.getItem("streamkit-token");
  #version = "";

  useToken(token) {
    this.token = token;
    sessionStorage.setItem("streamkit-token", token);
  }

  // Null if nothing has changed.
  async index() {
    const index = await this.#ask(`page/index?since=${this.#version}`);
    this.#version = index?.version ?? this.#version;
    return index;
  }

  sheet(series, wanted) {
    return this.#ask("page/series", { method: "POST", body: `[${series.id},${wanted}]` });
  }

  async #ask(path, options = {}) {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    const reply = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(60_000) });
    if (reply.status === 401) throw new TokenNeeded();
    if (!reply.ok) throw new Error(`the service answered ${reply.status}`);
    return reply.json();
  }
}
