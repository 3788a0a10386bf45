// Messages that are neither a turn's question nor its answer: what the application added to a chat,
// and the history that a chat began with.

import { fromTemplate } from "./text.js";

/** A message's content is a text, or a list of parts. */
export function textOf(content) {
  if (typeof content === "string") return content;
  const words = (part) => part.text ?? part.refusal ?? `[${part.filename ?? "image"}]`;
  return (content ?? []).map(words).join(" ");
}

export function drawMessage({ role, content, isEarlier }) {
  const element = fromTemplate("message");
  const earlier = role === "user" ? "An earlier question" : "An earlier answer";
  element.querySelector("small").textContent = isEarlier ? earlier : "Added by the application";
  element.querySelector("p").textContent = textOf(content);
  return element;
}
