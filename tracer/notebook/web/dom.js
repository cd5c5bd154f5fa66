// The files in this folder are joined in order into one module (see assets.py), so they share one scope.
// Text from a trace enters the page only as text nodes and property values, never as markup.

/** `el("button.quiet", {onclick}, "label")`. Keys with a dash, and `role`, are attributes; the rest are properties. */
function el(selector, fields = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.filter(Boolean).map((name) => `tr-${name}`).join(" ");
  for (const [key, value] of Object.entries(fields)) {
    if (key.includes("-") || key === "role") node.setAttribute(key, value);
    else node[key] = value;
  }
  node.append(...children.filter(Boolean));
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** The place of the first number in `sorted` that is not below `value`. */
function bisect(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The nearest number in `sorted` beyond `from`, in the direction given. */
function beyond(sorted, from, direction) {
  return direction > 0 ? sorted[bisect(sorted, from + 1)] : sorted[bisect(sorted, from) - 1];
}

function literally(text, flags) {
  return new RegExp(text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), flags);
}

const count = (number) => number.toLocaleString("en-US");
