// The context chart: one stacked bar per turn, or per stretch of turns in a long run.

class Chart {
  constructor(source, onJump) {
    Object.assign(this, { source, onJump, bars: [] });
    this.node = el("div.chart");
  }

  /** The chart takes a pass over the whole run, so a long one is read only when the user asks. */
  load({ is_long }) {
    if (!is_long) return this.fetch();
    const button = el("button", { onclick: () => this.fetch() }, "Draw the context chart (reads the whole run)");
    if (!this.bars.length) this.node.replaceChildren(button);
  }

  async fetch() {
    if (!this.bars.length) this.node.replaceChildren(el("span.quiet", {}, "Adding up the context…"));
    const { bars, parts, scale, top, window } = await this.source.ask("chart");
    this.bars = bars;
    this.node.hidden = !bars.length;
    this.caption = el("span.caption");
    this.legend = parts.map((part) => el(`span.legend.part-${part}`, {}, part));
    this.parts = parts;
    this.columns = bars.map((bar) => this.column(bar, top));
    const limit = window && styled(el("div.window", {}, "window"), { bottom: `${(100 * window) / top}%` });
    const plot = el("div.plot", { onpointerleave: () => this.select(this.step) }, ...this.columns, limit);
    plot.classList.toggle("tr-dense", bars.length > 60);
    this.node.replaceChildren(
      el("div.chart-head", {}, el("span.title", {}, "Context"), ...this.legend, this.caption),
      el("div.chart-body", {}, el("div.axis", {}, el("span", {}, scale), el("span", {}, "0")), plot),
    );
    this.select(this.step);
  }

  column(bar, top) {
    const slices = this.parts.map((part, place) => {
      const leadsToResult = part === "results" && bar.biggest != null;
      const slice = el(`div.slice.part-${part}`, leadsToResult ? { title: "Go to the biggest result" } : {});
      return styled(slice, { height: `${(100 * bar.sizes[place]) / top}%` });
    });
    const onclick = ({ target }) =>
      this.onJump(target.classList.contains("tr-part-results") ? (bar.biggest ?? bar.step) : bar.step);
    const cacheBreak = bar.cache_break && el("div.break", { title: bar.cache_break }, "▼");
    return el("div.bar", { onclick, onpointerenter: () => this.describe(bar) }, ...slices, cacheBreak);
  }

  select(step) {
    this.step = step;
    if (!this.bars.length) return;
    const place = Math.max(0, bisect(this.bars.map((bar) => bar.from), step + 1) - 1);
    this.columns.forEach((column, each) => column.classList.toggle("tr-current", each === place));
    this.current = this.bars[place];
    this.describe(this.current);
  }

  describe(bar) {
    this.caption.textContent = this.caption.title = bar.caption;
    this.legend.forEach((node, place) => (node.textContent = `${this.parts[place]} ${count(bar.sizes[place])}`));
  }
}
