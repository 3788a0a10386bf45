// The little that the browser keeps, for this tab alone. All else comes from the service.

function slot(name) {
  const key = `async-tools ${location.pathname} ${name}`; // a site may mount several apps
  let value = "";
  const attempt = (use) => {
    try {
      use(sessionStorage);
    } catch {
      // With storage blocked, the value lasts until the page is left.
    }
  };
  return {
    get() {
      attempt((store) => (value = store.getItem(key) ?? ""));
      return value;
    },
    set(next) {
      value = next;
      attempt((store) => (next ? store.setItem(key, next) : store.removeItem(key)));
    },
  };
}

export const token = slot("token");
export const draft = slot("draft");
export const lastUser = slot("user");
/** A question that the service is not known to have taken. It goes back in the box. */
export const unsent = slot("unsent");
/** The key that it was sent with, as JSON. */
export const tried = slot("tried");

/** Leaves nothing that one user typed for the next. */
export function forgetTyping() {
  for (const each of [draft, unsent, tried]) each.set("");
}
