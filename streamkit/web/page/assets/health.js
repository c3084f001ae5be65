// Whether the service is healthy: a verdict in the header, and the figures behind it.
"use strict";

class HealthPanel {
  #examples = new Table("Recently rejected records", "rejected");
  #answeredAt = null;

  constructor() {
    byId("health").append(this.#examples.node);
  }

  show({ health, tasks, unreadable }, catalog) {
    this.#answeredAt = Date.now();
    byId("health").hidden = !health;
    byId("health").classList.remove("stale");
    if (!health) return this.#verdict("", false, "");
    const { problems, rate, lag, since_commit, records, late, rejected, examples } = health;
    const reasons = Object.entries(rejected).map(([reason, count]) => `${exact(count)} ${reason}`);
    const figures = {
      rate: `${rounded(rate, rate)} /s`,
      lag: exact(lag),
      commit: since_commit === null ? "none yet" : `${duration(since_commit)} ago`,
      records: exact(records),
      late: exact(late),
      rejected: reasons.join(", ") || "0",
    };
    for (const [name, text] of Object.entries(figures)) say(byId(`health-${name}`), text);
    const standby = tasks?.length === 0;
    this.#verdict(
      problems.map(([name]) => name).join(", ") || (standby ? "standby" : "healthy"),
      problems.length > 0,
      problems.map(([, cause]) => cause).join(" "),
    );
    const notes = [
      tasks &&
        `This replica runs ${standby ? "no task" : `task${tasks.length > 1 ? "s" : ""} ${tasks.join(", ")}`}, and these figures are its own.`,
      tasks &&
        `It cannot show the open windows of other replicas' keys, so ${exact(catalog.all.length - catalog.held.size)} of ${counted(catalog.all.length, "series")}, marked "written only", may lack their newest records.`,
      unreadable && `Only open windows are shown, since ${unreadable}.`,
    ];
    say(byId("health-notes"), notes.filter(Boolean).join(" "));
    this.#examples.show(() =>
      ["reason", "cause", "place", "record"].map((name) => ({ name, values: examples.map((one) => one[name]) })),
    );
  }

  showTrouble(message) {
    const since = this.#answeredAt
      ? ` It last answered at ${moment(Math.floor(this.#answeredAt / 1000) * 1000)} UTC.`
      : "";
    byId("health").classList.add("stale");
    this.#verdict("no answer", true, `${message}${since} The page keeps trying.`);
  }

  #verdict(name, isBad, causes) {
    say(byId("status"), name);
    byId("status").classList.toggle("bad", isBad);
    say(byId("problems"), causes);
  }
}
