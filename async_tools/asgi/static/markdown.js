// Shows a model's answer as Markdown.
//
// markdown-it only parses. The elements are made here, from its tokens and a fixed list of tags, so
// no text is ever read as HTML. An image would be fetched with no click, which a planted instruction
// could use to send data away, so it is shown as its description.

import { drawMessage } from "./messages.js";
import MarkdownIt from "./vendor/markdown-it.js";

const TAGS = new Set("p blockquote ul ol li em strong s table thead tbody tr th td".split(" "));
const WEB_ADDRESS = /^https?:\/\//i;

// The strict preset would leave out tables, which models write often.
const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // "setup.py" is no address

export class Markdown {
  #root;
  #texts = [];
  #timer = null;
  #restUntil = 0;

  constructor(root) {
    this.#root = root;
  }

  /**
   * Each text is a document of its own, or a message that came between two of them.
   * An answer that `isGrowing` may be drawn a moment later.
   */
  show(texts, isGrowing) {
    const isNew = texts.length !== this.#texts.length || texts.some((t, i) => t !== this.#texts[i]);
    if (!(isNew || this.#timer)) return;
    this.#texts = texts;
    const rest = this.#restUntil - performance.now();
    if (isGrowing && rest > 0) this.#timer ??= setTimeout(() => this.#draw(), rest);
    else this.#draw();
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const began = performance.now();
    const fresh = document.createDocumentFragment();
    for (const text of this.#texts) {
      if (typeof text === "string") build(parser.parse(text, {}), fresh);
      else fresh.append(drawMessage(text));
    }
    // Blocks that have not changed stay, and so does the reader's selection in them.
    let shown = this.#root.firstChild;
    for (; shown?.isEqualNode(fresh.firstChild); shown = shown.nextSibling)
      fresh.firstChild.remove();
    while (shown?.nextSibling) shown.nextSibling.remove();
    shown?.remove();
    this.#root.append(fresh);
    // All of it is parsed each time, so a longer answer is drawn less often.
    this.#restUntil = performance.now() + Math.max(30, 5 * (performance.now() - began));
  }
}

function build(tokens, root) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.nesting > 0) open.push(open.at(-1).appendChild(containerFor(token)));
    else if (token.nesting < 0) open.pop();
    else if (token.type === "inline") build(token.children, open.at(-1));
    else open.at(-1).append(...leafFor(token));
  }
}

function containerFor(token) {
  if (token.type === "link_open" && WEB_ADDRESS.test(token.attrGet("href"))) {
    const href = token.attrGet("href");
    return make("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  }
  if (token.type === "heading_open") return make(token.tag <= "h2" ? "h3" : "h4", { dir: "auto" });
  const element = make(TAGS.has(token.tag) ? token.tag : "span");
  if (token.block && !token.level) element.dir = "auto";
  if (token.attrGet("start") !== null) element.start = token.attrGet("start");
  const [alignment] = /center|right/.exec(token.attrGet("style")) ?? [];
  if (alignment) element.className = alignment;
  return element;
}

function leafFor({ type, content }) {
  switch (type) {
    case "softbreak":
    case "hardbreak":
      return [make("br"), "\n"];
    case "hr":
      return [make("hr")];
    case "code_inline":
      return [make("code", { textContent: content })];
    case "code_block":
    case "fence":
      return [make("pre", { textContent: content })];
    case "image":
      return [`[${content || "image"}]`];
    default:
      return [content];
  }
}

function make(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
