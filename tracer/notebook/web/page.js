// On an exported page, every answer is in the file. Long texts stand once in `texts`.

const data = JSON.parse(document.getElementById("run").textContent);
const { overview, texts } = data;

const answers = {
  rows: (page) => data.rows.slice(page * overview.page_size, (page + 1) * overview.page_size),
  detail: (step) => {
    const detail = data.details[step];
    return { ...detail, sections: detail.sections.map((place) => data.sections[place]) };
  },
  steps: (name) => data.steps[name],
  chart: () => data.chart,
  value: (step) => texts[data.values[step]],
  search: (text) => {
    const wanted = text.toLowerCase();
    const holds = texts.map((each) => each.toLowerCase().includes(wanted));
    return data.words.flatMap((place, step) => (holds[place] ? [step] : []));
  },
};

// The address names the step, so that a link can point at one.
const linked = () => Math.min(Number(/^#step-(\d+)$/.exec(location.hash)?.[1] ?? data.step), overview.length - 1);
let renaming;
const stepper = new Stepper({ ask: async (question, value) => answers[question](value) }, overview, (step) => {
  clearTimeout(renaming); // browsers limit how often an address may change
  renaming = setTimeout(() => location.replace(`#step-${step}`), 300);
});
document.body.append(stepper.node);
stepper.select(linked());
stepper.timeline.node.focus();
addEventListener("hashchange", () => linked() !== stepper.step && stepper.select(linked()));
