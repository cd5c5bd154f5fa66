// The selected step: sections of text, with syntax, marks and search hits laid over one another.

const CHARACTERS_AT_ONCE = 6000;
const SYNTAX = {
  json: /(?<key>"(?:[^"\\\n]|\\.)*"(?=\s*:))|(?<string>"(?:[^"\\\n]|\\.)*")|(?<literal>\b(?:true|false|null)\b|-?\b\d[\d.eE+-]*)/g,
  markdown: /(?<strong>\*\*[^*\n]+\*\*|^#{1,6} .*)|(?<code>```[^]*?```|`[^`\n]+`)/gm,
  diff: /(?<added>^\+.*)|(?<removed>^-.*)|(?<quiet>^@@.*)/gm,
  pytb: /(?<quiet>^ {2}File .*)|(?<error>^\S*(?:Error|Exception)\b.*)/gm,
};

class Detail {
  constructor(onJump) {
    this.onJump = onJump;
    this.node = el("div.detail", { tabIndex: 0, role: "region", "aria-label": "The selected step" });
  }

  /** `wanted` is a pattern to highlight and scroll to. */
  show(detail, wanted) {
    const heading = el("div.heading", {}, el("b", {}, detail.heading), el("span.quiet", {}, detail.place));
    this.node.replaceChildren(heading, ...detail.sections.map((section) => this.section(section, wanted)));
    this.node.dataset.step = detail.step;
    this.node.scrollTop = 0;
    const hit = this.node.querySelector(".tr-hit");
    const below = hit ? hit.getBoundingClientRect().top - this.node.getBoundingClientRect().top : 0;
    if (below > this.node.clientHeight - 40) this.node.scrollTop = below - this.node.clientHeight / 2;
  }

  section(section, wanted) {
    const { text } = section;
    const body = el(`div.text.${section.prose ? "prose" : ""}`);
    const firstHit = wanted ? text.search(wanted) : 0;
    const draw = (start, end) => {
      const more = (characters, where, onclick) =>
        characters > 0 && el("button.more", { onclick }, `${count(characters)} characters ${where}: show more`);
      const stride = 2 * (end - start);
      const parts = [
        more(start, "before", () => draw(Math.max(0, start - stride), end)),
        ...this.pieces(section, start, end, wanted),
        more(text.length - end, "after", () => draw(start, end + stride)),
      ];
      body.replaceChildren(...parts.filter(Boolean));
    };
    const near = firstHit - CHARACTERS_AT_ONCE / 2;
    const lineStart = text.lastIndexOf("\n", near) + 1;
    const start = near <= 0 ? 0 : near - lineStart < 200 ? lineStart : near;
    draw(start, start + CHARACTERS_AT_ONCE);
    return el(`div.section.${section.tone ? `toned.${section.tone}` : ""}`, {}, el("div.title", {}, section.title), body);
  }

  pieces(section, start, end, wanted) {
    const text = section.text.slice(start, end);
    const found = (pattern, kindOf) =>
      [...(pattern ? text.matchAll(pattern) : [])].map((m) => [m.index, m.index + m[0].length, kindOf(m)]);
    const spans = [
      ...found(SYNTAX[section.language], (m) => Object.keys(m.groups).find((name) => m.groups[name])),
      ...section.marks.map(([from, to, ...rest]) => [from - start, to - start, ...rest]),
      ...found(wanted, () => "hit"),
    ];
    const edges = spans.flatMap(([from, to]) => [from, to]).filter((edge) => edge > 0 && edge < text.length);
    const cuts = [...new Set([0, ...edges, text.length])].sort((a, b) => a - b);
    const over = cuts.map(() => []);
    for (const span of spans) {
      for (let place = bisect(cuts, span[0]); cuts[place] < span[1]; place++) over[place].push(span);
    }
    return cuts.slice(1).map((cut, place) => this.piece(text.slice(cuts[place], cut), over[place]));
  }

  piece(text, spans) {
    if (!spans.length) return text;
    const [, , , step, value] = spans.find((span) => span[3] != null) ?? [];
    const kinds = spans.map((span) => span[2]).join(".");
    if (step == null) return el(`span.${kinds}`, {}, text);
    const onclick = () => this.onJump(step, value);
    return el(`span.link.${kinds}`, { role: "link", title: `Go to step ${step}`, onclick }, text);
  }
}
