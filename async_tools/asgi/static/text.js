// Everything from users, models and tools reaches the page as text, and never as markup.

export const byId = (id) => document.getElementById(id);

export function fromTemplate(id) {
  return byId(id).content.firstElementChild.cloneNode(true);
}

/** Leaves unchanged text alone, and so the reader's selection in it. */
export function setText(element, text) {
  const shown = element.textContent;
  if (shown && text.startsWith(shown)) {
    if (text !== shown) element.append(text.slice(shown.length));
  } else {
    element.textContent = text;
  }
}

/** As `setText`, for a list of elements. */
export function setChildren(list, children) {
  const text = children.map((child) => child.textContent).join("");
  if (list.textContent !== text) list.replaceChildren(...children);
}

export function announce(text) {
  setText(byId("announcer"), text);
}

/** Keeps the digits of a long integer, which would otherwise be rounded to another id or sum. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** Invisible characters are spelled out: they could disguise what is being approved. */
export function visible(text) {
  const spell = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character.split("").map(spell).join(""),
  );
}

export function showJson(value, indent) {
  return visible(JSON.stringify(value, null, indent));
}

export function showValue(value) {
  return typeof value === "string" ? visible(value) : showJson(value);
}

/** A call's arguments, in a few words. */
export function showHint(values) {
  const given = Object.values(values ?? {}).filter((value) => value !== null);
  return given.map(showValue).join(", ");
}

/** A call's output is JSON in a string, or a list of parts. */
export function readOutput(output) {
  if (typeof output !== "string") return output;
  try {
    return parseJson(output);
  } catch {
    return output;
  }
}

export function showTime(ms) {
  return ms < 1000 ? `${+ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${+(ms / 1000).toFixed(2)} s`;
}

export function count(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}
