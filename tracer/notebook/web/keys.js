// The keys, which are the TUI's. The help screen is drawn from this table.

const KEYS = [
  [["j", "ArrowDown", "s"], "next step", (s) => s.move(1)],
  [["k", "ArrowUp", "S"], "previous step", (s) => s.move(-1)],
  [["PageDown", "Space", "ctrl+f"], "page down", (s) => s.move(s.timeline.linesInView)],
  [["PageUp", "ctrl+b"], "page up", (s) => s.move(-s.timeline.linesInView)],
  [["g", "Home"], "first step", (s) => s.move(-Infinity)],
  [["G", "End"], "last step", (s) => s.move(Infinity)],
  [["n"], "next turn, or next match", (s) => s.walk(s.query ? "matches" : "turns", 1)],
  [["N"], "previous turn, or match", (s) => s.walk(s.query ? "matches" : "turns", -1)],
  [["]"], "next finding", (s) => s.walk("findings", 1)],
  [["["], "previous finding", (s) => s.walk("findings", -1)],
  [["t"], "next tool call", (s) => s.walk("calls", 1)],
  [["T"], "previous tool call", (s) => s.walk("calls", -1)],
  [["e"], "next error", (s) => s.walk("errors", 1)],
  [["E"], "previous error", (s) => s.walk("errors", -1)],
  [["v"], "next decision", (s) => s.walk("decisions", 1)],
  [["V"], "previous decision", (s) => s.walk("decisions", -1)],
  [["b"], "set or clear a breakpoint", (s) => s.toggleBreakpoint()],
  [["c"], "on to a breakpoint or finding", (s) => s.proceed()],
  [["u"], "go to a value's source", (s) => s.toSource()],
  [["d"], "go back", (s) => s.back()],
  [["l", "ArrowRight"], "choose the next value", (s) => s.lead(1)],
  [["h", "ArrowLeft"], "choose the previous value", (s) => s.lead(-1)],
  [["J"], "scroll the detail down", (s) => s.detail.node.scrollBy(0, 60)],
  [["K"], "scroll the detail up", (s) => s.detail.node.scrollBy(0, -60)],
  [["!"], "list the findings", (s) => s.setFilter("findings")],
  [["L"], "draw the context chart", (s) => s.chart.fetch()],
  [["/"], "search", (s) => s.prompt("")],
  [[":"], "go to a step by its number", (s) => s.prompt(":")],
  [["f"], "filter the timeline", (s) => s.nextFilter()],
  [["F"], "follow a run as it records", (s) => s.toggleFollowing()],
  [["y"], "copy the step's value", (s) => s.copy()],
  [["Enter"], "go into a sub-agent, or to the detail", (s) => s.open()],
  [[">"], "choose a sub-agent", (s) => (s.children.firstChild ? s.children.firstChild.focus() : s.say("No sub-agents."))],
  [["Escape", "q"], "close, end the search, or back out", (s) => s.dismiss()],
  [["?", "F1"], "this help", (s) => (s.help.hidden = !s.help.hidden)],
];

const HINTS = [["j k", "step"], ["] [", "finding"], ["u d", "source, back"], ["/", "search"], ["?", "keys"]];
const SCROLLING_KEYS = ["ArrowDown", "ArrowUp", "PageDown", "PageUp", "Space", "Home", "End"];
const KEY_LABELS = { ArrowDown: "↓", ArrowUp: "↑", ArrowLeft: "←", ArrowRight: "→", PageDown: "PgDn", PageUp: "PgUp", Escape: "Esc" };

function actionFor(event) {
  if (event.metaKey || (event.altKey && event.key.startsWith("Arrow"))) return undefined; // the browser's own
  // AltGr, which some layouts need for brackets, can arrive as ctrl and alt together.
  const key = (event.ctrlKey && !event.altKey ? "ctrl+" : "") + (event.key === " " ? "Space" : event.key);
  const { target } = event;
  const belongsToTarget =
    target.tagName === "INPUT" ||
    (target.tagName === "BUTTON" && ["Enter", "Space"].includes(key)) ||
    (target.classList.contains("tr-detail") && SCROLLING_KEYS.includes(key));
  return belongsToTarget ? undefined : KEYS.find(([keys]) => keys.includes(key))?.[2];
}

function helpScreen() {
  const line = ([keys, meaning]) =>
    el("div", {}, el("span.keys", {}, ...keys.map((key) => el("kbd", {}, KEY_LABELS[key] ?? key))), meaning);
  return el("div.help", { hidden: true, role: "dialog", "aria-label": "Keys" }, ...KEYS.map(line));
}
