// The list of steps. Only the rows in view exist, and they are fetched a page at a time.

const ROW_HEIGHT = 26;

class Timeline {
  constructor(source, onPick) {
    this.source = source;
    this.breakpoints = new Set();
    this.matches = new Set();
    this.only = null; // the steps that a filter leaves
    this.canvas = el("div.canvas");
    this.node = el("div.timeline", { tabIndex: 0, role: "listbox", "aria-label": "Steps" }, this.canvas);
    this.node.onscroll = () => this.draw();
    // Not `click`: the rows are redrawn, so the one that was pressed can be gone by the release.
    this.canvas.onpointerdown = (event) => {
      const row = event.target.closest(".tr-row");
      if (row && event.button === 0) onPick(Number(row.dataset.step));
    };
    // A notebook renders a widget before it puts it on the page.
    this.resizes = new ResizeObserver(() => this.select(this.step));
    this.resizes.observe(this.node);
  }

  load({ length, page_size, first_rows }) {
    Object.assign(this, { length, pageSize: page_size, pages: new Map(Object.entries(first_rows)) });
  }

  get lines() {
    return this.only ? this.only.length : this.length;
  }

  get linesInView() {
    return Math.max(1, Math.floor(this.node.clientHeight / ROW_HEIGHT));
  }

  stepAt(line) {
    const within = Math.max(0, Math.min(this.lines - 1, line));
    return this.only ? this.only[within] : within;
  }

  lineOf(step) {
    return this.only ? bisect(this.only, step) : step;
  }

  select(step) {
    this.step = step;
    this.canvas.style.height = `${this.lines * ROW_HEIGHT}px`;
    const { scrollTop, clientHeight } = this.node;
    const top = this.lineOf(step) * ROW_HEIGHT;
    const [least, most] = [top + 2 * ROW_HEIGHT - clientHeight, top - ROW_HEIGHT];
    const isFar = top < scrollTop - ROW_HEIGHT || top > scrollTop + clientHeight;
    this.node.scrollTop = isFar ? top - (this.linesInView >> 1) * ROW_HEIGHT : Math.min(most, Math.max(least, scrollTop));
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.node.scrollTop / ROW_HEIGHT) - 4);
    const nodes = [];
    for (let line = first; line < Math.min(this.lines, first + this.linesInView + 9); line++) {
      const row = this.row(this.stepAt(line));
      if (row) nodes.push(styled(this.rowNode(row), { top: `${line * ROW_HEIGHT}px` }));
    }
    this.canvas.replaceChildren(...(this.lines ? nodes : [el("p.empty", {}, "No such steps in this run.")]));
  }

  row(step) {
    const { pages } = this;
    const page = Math.floor(step / this.pageSize);
    if (!pages.has(`${page}`)) {
      pages.set(`${page}`, []);
      this.source.ask("rows", page).then((rows) => {
        pages.set(`${page}`, rows);
        this.draw();
      });
    }
    return pages.get(`${page}`)[step % this.pageSize];
  }

  rowNode(row) {
    const states = [
      `kind-${row.kind}`,
      row.tone,
      row.depth && "nested",
      row.context && "history",
      row.loop && "looping",
      this.matches.has(row.step) && "matching",
    ];
    const fields = { role: "option", "aria-selected": row.step === this.step, "data-step": row.step };
    return el(
      ["div.row", ...states.filter(Boolean)].join("."),
      fields,
      el("span.number", {}, `${this.breakpoints.has(row.step) ? "■ " : ""}${row.step}`),
      el(`span.flag.${row.severity ?? ""}`, { title: row.rules ?? "" }, row.flag),
      el("span.glyph", {}, row.glyph),
      el("span.label", {}, row.label),
      row.parallel && el("span.parallel", { title: "Called in parallel" }, "∥"),
      el("span.summary", {}, row.summary),
      row.delegates && el("span.source", {}, "↳ sub-agent"),
      el("span.figure", {}, row.figure),
    );
  }
}
