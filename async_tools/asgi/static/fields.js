// The boxes that values are typed in: a write's arguments, and the answer to a client tool.

import { fromTemplate, parseJson, showJson, visible } from "./text.js";

const EXPECTED = { number: "a number", boolean: "true or false", json: "JSON" };
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/;

/** What a person typed does not fit. The message is for them. */
export class Unfit extends Error {
  constructor(field, expected) {
    super(`${field.label} must be ${expected}.`);
    this.field = field;
  }
}

/** A labelled box. Its `kind` is string, number, boolean, json or unknown. */
export class Field {
  element = fromTemplate("field");
  #kind;
  #choices;
  #initial;

  /** With `choices`, it is a list to pick from. An empty box that `isOptional` has no value. */
  constructor(label, { kind, value, choices, isOptional = false }) {
    const [box, list] = this.element.querySelectorAll("textarea, select");
    (choices ? box : list).remove();
    this.input = choices ? list : box;
    this.label = this.input.ariaLabel = visible(label);
    this.element.querySelector("dt").textContent = this.label;
    this.isOptional = isOptional;
    this.#kind = kind;
    this.#choices = choices;
    if (choices) {
      const options = choices.map((choice, index) => new Option(showChoice(choice), index));
      list.append(new Option(isOptional ? "" : "Choose…", ""), ...options);
      list.value = choices.includes(value) ? choices.indexOf(value) : "";
    } else {
      box.value =
        typeof value === "string" ? value : (JSON.stringify(value ?? undefined, null, 2) ?? "");
      if (isOptional) box.placeholder = "optional";
    }
    this.#initial = this.input.value;
  }

  get isChanged() {
    return this.input.value !== this.#initial;
  }

  /** In a box of one line Enter calls `action`, and only Shift+Enter breaks the line. */
  onEnter(action) {
    this.input.onkeydown = (event) => {
      const isOneLine = !this.#choices && !this.input.value.includes("\n");
      if (!(isOneLine && isPlainEnter(event))) return;
      event.preventDefault();
      action();
    };
  }

  reset() {
    this.input.value = this.#initial;
  }

  /** The value, or undefined if there is none. The service checks all but its kind. */
  read() {
    const typed = this.input.value;
    const plain = typed.normalize("NFKC").trim().toLowerCase();
    if (!plain && this.isOptional) return undefined;
    if (this.#choices && !plain) throw new Unfit(this, "chosen");
    if (this.#choices) return this.#choices[typed];
    if (this.#kind === "string") return typed;
    // The tool's validation turns a text into a number, but never a number into a text.
    if (this.#kind === "unknown" && NUMBER.test(plain)) return plain;
    try {
      return parseJson(
        /^["[{]/.test(plain) ? typed : plain.replace(/^\+?(-?)0*(?=\d)|^(-?)\./, tidy),
      );
    } catch {
      if (this.#kind === "unknown") return typed;
      throw new Unfit(this, EXPECTED[this.#kind]);
    }
  }
}

/** JSON has no "+5", "05" or ".5". */
function tidy(_, sign, signOfFraction) {
  return sign ?? `${signOfFraction}0.`;
}

export function isPlainEnter(event) {
  const isComposing = event.isComposing || event.keyCode === 229; // Enter picks a candidate
  return event.key === "Enter" && !event.shiftKey && !isComposing;
}

function showChoice(choice) {
  if (typeof choice === "boolean") return choice ? "Yes" : "No";
  return typeof choice === "string" ? visible(choice) : showJson(choice);
}

/** The kind of box in which `value` is edited. Null says nothing of what may replace it. */
export function kindOf(value) {
  if (value === null) return "unknown";
  if (JSON.isRawJSON?.(value)) return "number";
  return typeof value === "object" ? "json" : typeof value;
}

/** Boxes for a JSON Schema: one for each property of an object, or else one for the whole value. */
export function formFor(root) {
  const whole = simplified(root, root);
  const entries = Object.entries(whole.properties ?? {});
  if (!entries.length) {
    const field = fieldFor("Your answer", whole, whole.isNullable);
    const read = () => {
      if (!(field.isOptional || field.input.value.trim())) throw new Unfit(field, "given");
      return field.read() ?? null;
    };
    return { fields: [field], read };
  }
  const parts = entries.map(([name, property]) => {
    const schema = simplified(property, root);
    const label = property.title ?? name.replaceAll("_", " ");
    const isRequired = whole.required?.includes(name);
    const field = fieldFor(label, schema, !isRequired || schema.isNullable);
    return { name, field, ifEmpty: isRequired ? null : undefined };
  });
  const valueOf = ({ name, field, ifEmpty }) => [name, field.read() ?? ifEmpty];
  return {
    fields: parts.map(({ field }) => field),
    read: () => Object.fromEntries(parts.map(valueOf)),
  };
}

function fieldFor(label, schema, isOptional) {
  const kinds = { string: "string", number: "number", integer: "number" };
  const isAnything = !(schema.type || schema.anyOf || schema.oneOf);
  const field = new Field(label, {
    kind: kinds[schema.type] ?? (isAnything ? "unknown" : "json"),
    choices: schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined),
    value: schema.default,
    isOptional,
  });
  field.element.querySelector("small").textContent = schema.description ?? "";
  const hint = { date: "2030-12-31", array: '["one", "two"]', object: '{"name": "value"}' };
  field.input.placeholder ||= hint[schema.format ?? schema.type] ?? "";
  return field;
}

/** Follows a reference, and takes `X | None` for an X that may be left empty. */
function simplified({ $ref, ...schema }, root) {
  if ($ref) return { ...root.$defs?.[$ref.split("/").at(-1)], ...schema };
  const { anyOf = [], ...rest } = schema;
  const kinds = anyOf.filter((each) => each.type !== "null");
  const isNullable = kinds.length < anyOf.length;
  if (kinds.length !== 1) return { ...schema, isNullable };
  return { ...simplified(kinds[0], root), ...rest, isNullable };
}
