// The card of a call that waits: a write to decide on, or a client tool to answer.

import { Field, formFor, kindOf, Unfit } from "./fields.js";
import { fromTemplate, setText, showJson, showValue, visible } from "./text.js";

class Card {
  constructor(template, { name, arguments: values }) {
    this.element = fromTemplate(template);
    this.element.ariaLabel = `${visible(name)} ${showJson(values)}`;
    this.element.oninput = () => this.complain(""); // it was about what stood there before
    this.find(".name").textContent = visible(name);
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  /** `isOpen`: it can be acted on. `isHeld`: not just now. */
  show({ heading, outcome = "", isOpen = true, isHeld = false, tone = "waiting" }) {
    this.element.dataset.tone = tone;
    setText(this.find(".heading"), heading);
    setText(this.find(".outcome"), outcome);
    if (!isOpen) this.complain("");
    this.find(".actions").hidden = !isOpen;
    for (const control of this.element.querySelectorAll("button, textarea, select")) {
      control.disabled = isHeld || !isOpen;
    }
  }

  /** Says what is wrong, until something is typed or sent. */
  complain(words) {
    this.find(".problem").textContent = words;
  }

  onPress(selector, action) {
    this.find(selector).onclick = () => {
      this.element.focus({ preventScroll: true }); // so that a second Enter does nothing
      try {
        action();
      } catch (error) {
        if (!(error instanceof Unfit)) throw error;
        this.complain(error.message);
        error.field.input.focus();
      }
    };
  }

  showArguments(values, show = (value) => showJson(value, 2)) {
    const rows = Object.entries(values).map(([name, value]) => {
      const row = fromTemplate("argument");
      row.querySelector("dt").textContent = visible(name);
      row.querySelector("code").textContent = show(value);
      return row;
    });
    this.find(".arguments").replaceChildren(...rows);
  }
}

export class Approval extends Card {
  #fields = new Map();

  /** Without `onDecide`, the decision is someone else's. */
  constructor(request, { onDecide, onWithdraw, canEdit, asksReason }) {
    super("approval", request);
    this.showArguments(request.arguments);
    for (const [name, value] of Object.entries(request.arguments)) {
      const field = new Field(name, { kind: kindOf(value), value, isOptional: value === null });
      field.onEnter(() => this.find(".approve").focus()); // a yes takes a press of its own
      this.#fields.set(name, field);
      this.find(".fields").append(field.element);
    }
    this.find(".approve").hidden = this.find(".deny").hidden = !onDecide;
    this.find(".edit").hidden = !(onDecide && canEdit && this.#fields.size);
    this.find(".reason").hidden = !asksReason;
    this.find(".withdraw").hidden = Boolean(onDecide);
    this.onPress(".approve", () => onDecide(this.#yes()));
    this.onPress(".deny", () => onDecide(this.find(".reason").value.trim() || false));
    this.onPress(".edit", () => this.#setEditing(this.find(".fields").hidden));
    this.onPress(".withdraw", onWithdraw);
  }

  get isEdited() {
    return [...this.#fields.values()].some((field) => field.isChanged);
  }

  /** Puts the arguments that were decided on in the place of whatever was typed. */
  settle(values) {
    this.#setEditing(false);
    this.showArguments(values);
  }

  #setEditing(isEditing) {
    for (const field of this.#fields.values()) field.reset();
    this.find(".arguments").hidden = isEditing;
    this.find(".fields").hidden = !isEditing;
    this.find(".edit").textContent = isEditing ? "Undo edits" : "Edit";
    this.complain("");
    if (isEditing) this.find("textarea").focus();
  }

  #yes() {
    const changed = [...this.#fields].filter(([, field]) => field.isChanged);
    const values = changed.map(([name, field]) => [name, field.read() ?? null]);
    return values.length ? { arguments: Object.fromEntries(values) } : true;
  }
}

export class Form extends Card {
  constructor(request, { onDecide, onWithdraw }) {
    super("form", request);
    this.showArguments(request.arguments, showValue);
    const { fields, read } = formFor(request.answer_schema);
    for (const [place, field] of fields.entries()) {
      const next = fields[place + 1];
      field.onEnter(() => (next ? next.input.focus() : this.find(".send").click()));
      this.find(".fields").append(field.element);
    }
    this.onPress(".send", () => onDecide({ answer: read() }));
    this.onPress(".withdraw", onWithdraw);
  }
}
