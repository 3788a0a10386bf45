// The card of a write that waits: its arguments, which can be edited, and the decision.

import { fromTemplate, parseJson, setText, showJson, visible } from "./text.js";

export class Approval {
  element = fromTemplate("approval");
  #find = (selector) => this.element.querySelector(selector);
  #fields = [];
  #isEditing = false;

  /** Without `onDecide`, the decision is someone else's. */
  constructor({ name, arguments: values }, { onDecide, onWithdraw, canEdit, asksReason }) {
    this.#find("h3").textContent = visible(name);
    this.element.setAttribute("aria-label", `${visible(name)} ${showJson(values)}`);
    for (const [key, value] of Object.entries(values)) this.#addField(key, value);
    this.#find(".approve").hidden = this.#find(".deny").hidden = !onDecide;
    this.#find(".edit").hidden = !(onDecide && canEdit && this.#fields.length);
    this.#find(".reason").hidden = !asksReason;
    this.#find(".withdraw").hidden = Boolean(onDecide);
    const act = (selector, action) => {
      this.#find(selector).onclick = () => {
        this.element.focus({ preventScroll: true }); // so that a second Enter does nothing
        action();
      };
    };
    act(".approve", () => this.#approve(onDecide));
    act(".deny", () => onDecide(this.#find(".reason").value.trim() || false));
    act(".edit", () => this.#setEditing(!this.#isEditing));
    act(".withdraw", onWithdraw);
  }

  /** `isOpen`: it can be acted on. `isHeld`: not just now. */
  show({ heading, problem = "", isOpen = true, isHeld = false, tone = "waiting" }) {
    this.element.dataset.tone = tone;
    setText(this.#find(".heading"), heading);
    if (problem || !isOpen) setText(this.#find(".problem"), problem);
    this.#find(".actions").hidden = !isOpen;
    for (const control of this.element.querySelectorAll("button, textarea")) {
      control.disabled = isHeld || !isOpen;
    }
  }

  #addField(key, value) {
    const row = fromTemplate("argument");
    const [shown, input] = row.querySelector("dd").children;
    row.querySelector("dt").textContent = visible(key);
    shown.textContent = showJson(value, 2);
    input.setAttribute("aria-label", visible(key));
    input.value = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    this.#fields.push({ key, value, shown, input, initial: input.value });
    this.#find("dl").append(row);
  }

  #setEditing(isEditing) {
    this.#isEditing = isEditing;
    for (const { shown, input, initial } of this.#fields) {
      shown.hidden = isEditing;
      input.hidden = !isEditing;
      input.value = initial;
    }
    this.#find(".edit").textContent = isEditing ? "Undo edits" : "Edit";
    this.#find(".problem").textContent = "";
    if (isEditing) this.#fields[0].input.focus();
  }

  #approve(onDecide) {
    const changed = [];
    for (const { key, value, input, initial } of this.#fields) {
      if (input.value === initial) continue;
      try {
        changed.push([key, readField(input.value, value)]);
      } catch {
        const other = typeof value === "boolean" ? "true or false" : "JSON";
        const kind = /^-?\d/.test(initial) ? "a number" : other;
        this.#find(".problem").textContent = `${visible(key)} must be ${kind}.`;
        return input.focus();
      }
    }
    onDecide(changed.length ? { arguments: Object.fromEntries(changed) } : true);
  }
}

/** What was typed, as a value of the kind that it replaces. The service checks the rest. */
function readField(typed, was) {
  if (typeof was === "string") return typed;
  const plain = typed.normalize("NFKC").trim().toLowerCase();
  try {
    return parseJson(/^["[{]/.test(plain) ? typed : plain.replace(/^\./, "0."));
  } catch (error) {
    if (was === null) return typed; // there is no kind to go by
    throw error;
  }
}
