// On an exported page, every answer is in the file. Long texts stand once in `texts`.

const data = JSON.parse(document.getElementById("run").textContent);

const answers = {
  overview: (run) => run.overview,
  rows: ({ rows, overview }, page) => rows.slice(page * overview.page_size, (page + 1) * overview.page_size),
  detail: (run, step) => {
    const detail = run.details[step];
    return { ...detail, sections: detail.sections.map((place) => run.sections[place]) };
  },
  steps: (run, name) => run.steps[name],
  chart: (run) => run.chart,
  value: (run, step) => run.texts[run.values[step]],
  search: (run, text) => {
    const wanted = text.toLowerCase();
    const holds = run.texts.map((each) => each.toLowerCase().includes(wanted));
    return run.words.flatMap((place, step) => (holds[place] ? [step] : []));
  },
};
const ask = async (path, question, value) => answers[question](path.reduce((run, at) => run.children[at], data), value);

// The address names the step, so that a link can point at one.
const { opening, length } = data.overview;
const linked = () => Math.min(Number(/^#step-(\d+)$/.exec(location.hash)?.[1] ?? opening), length - 1);
let renaming;
const onSelect = (step) => {
  clearTimeout(renaming); // browsers limit how often an address may change
  renaming = setTimeout(() => history.replaceState(null, "", `#step-${step}`), 300);
};
const stepper = new Stepper(ask, data.overview, { onSelect });
document.body.append(stepper.node);
stepper.select(linked());
stepper.timeline.node.focus();
addEventListener("hashchange", () => stepper.obey(linked()));
