// Everything from users, models and tools reaches the page through textContent.

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

/** JSON with invisible characters spelled out: they could disguise what is being approved. */
export function showJson(value, indent) {
  const spell = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, indent).replace(/\p{Cf}/gu, (character) =>
    character.split("").map(spell).join(""),
  );
}

export function showTime(ms) {
  return ms < 1000 ? `${+ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${+(ms / 1000).toFixed(2)} s`;
}
