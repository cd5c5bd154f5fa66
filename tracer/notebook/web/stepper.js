// The stepper. All that it shows comes from `ask(path, question, ...arguments)`, which inspector.py answers.

const FILTERS = ["all", "turns", "calls", "errors", "decisions", "findings"];
const FOLLOW_MILLISECONDS = 1000;

class Stepper {
  /** `onSelect` hears of every step that the user moves to. A sub-agent's stepper has an `outer` one and a `path`. */
  constructor(ask, overview, { onSelect = () => {}, outer = null, path = [] }) {
    const source = { ask: (...question) => ask(path, ...question) };
    Object.assign(this, { ask, outer, path, source, onSelect, trail: [], query: "", filter: "all", queue: Promise.resolve() });
    this.timeline = new Timeline(source, (step) => this.act(() => this.select(step)));
    this.detail = new Detail((step, value) => this.act(() => this.jump(step, value)));
    this.chart = new Chart(source, (step) => this.act(() => this.jump(step)));
    this.header = el("div.header");
    this.findings = el("div.findings");
    this.children = el("div.findings.children");
    this.status = el("span.status", { role: "status" });
    this.waiting = el("span.warning", { hidden: true }, "Waiting for the kernel…");
    this.help = helpScreen();
    const hints = HINTS.map(([keys, word]) => el("span.hint", {}, el("kbd", {}, keys), word));
    this.node = el(
      "div.stepper",
      // JupyterLab leaves keys alone below this attribute. Otherwise `d d` would delete the cell.
      { tabIndex: -1, "data-lm-suppress-shortcuts": "true", onkeydown: (event) => this.onKey(event) },
      this.header,
      this.findings,
      this.children,
      this.toolbar(),
      el("div.panes", {}, this.timeline.node, this.detail.node, this.help),
      this.chart.node,
      el("div.footer", {}, this.status, this.waiting, ...hints),
    );
    this.load(overview);
  }

  load(overview) {
    this.overview = overview;
    this.lists = new Map();
    this.timeline.load(overview);
    this.chart.load(overview);
    const outward = { title: "Back out (Esc)", onclick: () => this.outer.resume() };
    this.header.replaceChildren(
      this.outer ? el("button.outward", outward, `‹ ${this.outer.overview.name}`) : "",
      el("span.name", { title: overview.name }, overview.name),
      el(`span.pill.${overview.tone}`, {}, overview.status),
      el("span.facts", {}, ...overview.facts.map((fact) => el("span", {}, fact))),
    );
    const line = ({ step, severity, flag, rule, turn, message }) =>
      el(
        "button.finding",
        { title: message, onclick: () => this.act(() => this.jump(step)) },
        el(`span.${severity}`, {}, `${flag} ${rule}`),
        el("span.quiet", {}, `turn ${turn}`),
        el("span.summary", {}, message),
      );
    const rest = overview.more_findings && el("div.finding.quiet", {}, `and ${count(overview.more_findings)} more`);
    this.findings.replaceChildren(...overview.findings.map(line), rest || "");
    const child = ({ name, outcome, tone }, place) =>
      el(
        "button.finding",
        { title: "Go into this sub-agent", onclick: () => this.act(() => this.enter(place)) },
        el("span.source", {}, "↳ sub-agent"),
        el("span.summary", {}, name),
        el(`span.${tone}`, {}, outcome),
      );
    const isFine = (button) => !button.querySelector(".tr-warning");
    this.children.replaceChildren(...overview.children.map(child).sort((a, b) => isFine(a) - isFine(b)));
  }

  async open() {
    const child = (await this.shown)?.child;
    return child == null ? this.detail.node.focus() : this.enter(child);
  }

  /** The sub-agent's stepper takes this one's place until `resume`. */
  async enter(place) {
    if (this.inner) return;
    const path = [...this.path, place];
    const overview = await this.ask(path, "overview");
    this.inner = new Stepper(this.ask, overview, { outer: this, path });
    this.inner.replace(this);
    this.inner.select(overview.opening);
  }

  resume() {
    if (!this.inner) return;
    this.replace(this.front);
    this.inner.close();
    this.inner = null;
  }

  /** A step chosen from outside, which is one of this run's even while a sub-agent is on show. */
  obey(step) {
    if (step === this.step) return;
    this.resume();
    this.select(step);
  }

  /** The one on show. */
  get front() {
    return this.inner?.front ?? this;
  }

  replace(other) {
    const hadFocus = other.node.contains(document.activeElement);
    this.node.style.height = other.node.style.height;
    other.node.replaceWith(this.node);
    if (hadFocus) this.timeline.node.focus({ preventScroll: true });
  }

  toolbar() {
    const button = (label, title, action) => el("button", { title, onclick: () => this.act(action) }, label);
    this.filters = FILTERS.map((name) => button(name, "Filter the timeline (f)", () => this.setFilter(name)));
    this.filters[0].ariaPressed = true;
    this.input = el("input", { type: "search", placeholder: "Search  /", "aria-label": "Search this run" });
    this.input.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "Escape") return;
      const text = event.key === "Enter" ? this.input.value : "";
      this.timeline.node.focus({ preventScroll: true });
      this.act(() => this.submit(text));
    };
    const moves = [
      button("‹", "Previous step (k)", () => this.move(-1)),
      button("›", "Next step (j)", () => this.move(1)),
      button("finding", "Next finding (])", () => this.walk("findings", 1, true)),
      button("source", "Go to a value's source (u)", () => this.toSource()),
      button("back", "Go back (d)", () => this.back()),
    ];
    return el("div.toolbar", {}, el("div.tabs", {}, ...this.filters), el("div.moves", {}, ...moves), this.input);
  }

  onKey(event) {
    const action = actionFor(event);
    if (action || event.target === this.input) event.stopPropagation();
    if (!action) return;
    event.preventDefault();
    // What is typed next belongs in the box, so these two cannot wait their turn.
    if (event.key === "/" || event.key === ":") action(this);
    else this.act(() => action(this));
  }

  /** Actions may wait for the kernel, and must still happen in the order in which they were asked for. */
  act(action) {
    this.queue = this.queue.then(action).catch((error) => this.say(error.message));
  }

  say(text) {
    this.status.textContent = text;
  }

  select(step, value) {
    if (step === undefined || !this.overview.length) return;
    if (this.timeline.only && this.timeline.stepAt(this.timeline.lineOf(step)) !== step) this.showOnly("all", null);
    Object.assign(this, { step, choice: 0 });
    const wanted = value ? literally(value, "g") : this.query && literally(this.query, "gi");
    this.timeline.select(step);
    this.chart.select(step);
    this.say(`step ${count(step)} of ${count(this.overview.length - 1)}${this.matchNote()}`);
    this.onSelect(step);
    const ticket = (this.ticket = {});
    this.shown = this.describe(step, wanted, () => ticket === this.ticket).catch((error) => this.say(error.message));
  }

  /** Far into a long run, the step shows at once and its sources follow when the run has been read that far. */
  async describe(step, wanted, isCurrent) {
    await this.asking; // a held key must not pile up questions
    while (isCurrent()) {
      const answer = this.source.ask("detail", step);
      this.asking = answer.catch(() => {});
      const detail = await answer;
      if (isCurrent()) this.detail.show(detail, wanted);
      if (detail.traced) return detail;
      while (isCurrent() && !(await this.source.ask("trace", step)));
    }
    return undefined;
  }

  move(lines) {
    this.select(this.timeline.stepAt(this.timeline.lineOf(this.step) + lines));
  }

  async list(name) {
    if (name === "matches") return this.matches;
    if (!this.lists.has(name)) this.lists.set(name, await this.source.ask("steps", name));
    return this.lists.get(name);
  }

  async walk(name, direction, wraps = name === "matches") {
    const steps = await this.list(name);
    const step = beyond(steps, this.step, direction) ?? (wraps ? steps.at(direction > 0 ? 0 : -1) : undefined);
    if (step === undefined) this.say(steps.length ? `No ${direction > 0 ? "later" : "earlier"} ${name}.` : `No ${name}.`);
    else this.select(step);
  }

  toggleBreakpoint() {
    if (!this.timeline.breakpoints.delete(this.step)) this.timeline.breakpoints.add(this.step);
    this.timeline.draw();
  }

  async proceed() {
    const stops = [...this.timeline.breakpoints, ...(await this.list("findings"))].sort((a, b) => a - b);
    this.select(beyond(stops, this.step, 1) ?? this.overview.length - 1);
  }

  jump(step, value) {
    if (step !== this.step) this.trail.push(this.step);
    this.select(step, value);
  }

  /** The value that `u` follows, after moving the choice by `direction`. */
  async lead(direction) {
    const sources = (await this.shown)?.sources ?? [];
    if (!sources.length) return this.say("Nothing here has an earlier source.");
    this.choice += direction;
    const lead = sources.at(this.choice % sources.length);
    this.say(`u goes to step ${lead.step}, ${lead.about}`);
    return lead;
  }

  async toSource() {
    const lead = await this.lead(0);
    if (!lead) return;
    this.jump(lead.step, lead.value);
    this.say(`${lead.about} · d goes back`);
  }

  back() {
    if (this.trail.length) this.select(this.trail.pop());
    else this.say("There is no jump to go back from.");
  }

  prompt(text) {
    this.input.value = text;
    this.input.focus();
  }

  async submit(text) {
    const number = /^:\s*(\d+)\s*$/.exec(text);
    this.input.value = number ? this.query : text;
    if (number) return this.jump(Math.min(Number(number[1]), this.overview.length - 1));
    if (text) this.say("Searching…");
    this.matches = text ? await this.source.ask("search", text) : [];
    this.query = text;
    this.timeline.matches = new Set(this.matches);
    return this.select(beyond(this.matches, this.step - 1, 1) ?? this.matches[0] ?? this.step);
  }

  matchNote() {
    if (!this.query) return "";
    if (!this.matches.length) return " · no match · Esc ends the search";
    const place = this.timeline.matches.has(this.step) ? `${count(bisect(this.matches, this.step) + 1)} of ` : "";
    return ` · ${place}${count(this.matches.length)} matching · n and N walk them`;
  }

  async setFilter(name) {
    const only = name === "all" ? null : await this.list(name);
    this.showOnly(name, only);
    this.timeline.select(this.step);
    this.move(0);
  }

  showOnly(name, steps) {
    this.filter = name;
    this.timeline.only = steps;
    this.filters.forEach((button, place) => (button.ariaPressed = FILTERS[place] === name));
  }

  nextFilter() {
    return this.setFilter(FILTERS[(FILTERS.indexOf(this.filter) + 1) % FILTERS.length]);
  }

  async copy() {
    await navigator.clipboard.writeText(await this.source.ask("value", this.step));
    this.say("Copied.");
  }

  dismiss() {
    const wasElsewhere = document.activeElement === this.detail.node;
    this.timeline.node.focus({ preventScroll: true });
    if (!this.help.hidden) this.help.hidden = true;
    else if (this.query) return this.submit("");
    else if (this.outer && this.filter === "all" && !wasElsewhere) return this.outer.resume();
    return this.setFilter("all");
  }

  toggleFollowing() {
    if (!this.overview.can_follow) return this.say("Only a run in a database can be followed.");
    this.following = this.following ? clearInterval(this.following) : setInterval(() => this.poll(), FOLLOW_MILLISECONDS);
    return this.say(this.following ? "Following the run. F stops." : "No longer following.");
  }

  poll() {
    if (this.polling) return;
    this.polling = true;
    this.act(async () => {
      const overview = await this.source.ask("news", this.overview.version).finally(() => (this.polling = false));
      if (!overview) return;
      const wasAtEnd = this.step === this.overview.length - 1;
      this.load(overview);
      await this.setFilter(this.filter);
      if (wasAtEnd) this.move(Infinity);
    });
  }

  close() {
    this.inner?.close();
    clearInterval(this.following);
    this.timeline.resizes.disconnect();
  }
}
