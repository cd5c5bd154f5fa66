// In a notebook, the kernel answers the stepper's questions.

const SLOW_MILLISECONDS = 2000;

class KernelSource {
  /** `onSlow` hears when an answer is overdue, and again when one comes. */
  constructor(model, onSlow) {
    Object.assign(this, { model, onSlow, waiting: new Map(), asked: 0 });
    this.view = Math.random().toString(36).slice(2); // every view of a widget hears every answer
    this.hear = ({ id, answer, error }) => {
      const [resolve, reject, timer] = this.waiting.get(id) ?? [];
      if (!this.waiting.delete(id)) return;
      clearTimeout(timer);
      onSlow(false);
      if (error) reject(new Error(error));
      else resolve(answer);
    };
    model.on("msg:custom", this.hear);
  }

  ask(path, question, ...values) {
    const id = `${this.view} ${this.asked++}`;
    return new Promise((resolve, reject) => {
      this.waiting.set(id, [resolve, reject, setTimeout(this.onSlow, SLOW_MILLISECONDS, true)]);
      this.model.send({ id, path, question, values });
    });
  }
}

function render({ model, el: host }) {
  const source = new KernelSource(model, (isSlow) => (stepper.front.waiting.hidden = !isSlow));
  const { overview, detail } = model.get("_opening");
  const onSelect = (step) => {
    model.set("step", step);
    model.save_changes();
  };
  const stepper = new Stepper(source.ask.bind(source), overview, { onSelect });
  const obey = () => stepper.obey(model.get("step"));
  model.on("change:step", obey);
  if (detail?.step === model.get("step")) stepper.detail.show(detail);
  obey();
  host.append(stepper.node);
  return () => {
    model.off("change:step", obey);
    model.off("msg:custom", source.hear);
    stepper.close();
  };
}

export default { render };
