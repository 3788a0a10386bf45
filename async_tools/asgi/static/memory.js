// The little that the browser keeps. All else comes from the service.

function slot(storage, name) {
  const key = `async-tools ${location.pathname} ${name}`; // a site may mount several apps
  let value = "";
  const attempt = (use) => {
    try {
      use(window[storage]);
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

export const token = slot("sessionStorage", "token");
export const draft = slot("sessionStorage", "draft");
export const lastUser = slot("sessionStorage", "user");
/** The run that this tab was streaming: after a reload it goes on by itself. */
export const playing = slot("sessionStorage", "playing");
/** The run that the user stopped last: no tab carries it on unasked. */
export const stopped = slot("localStorage", "stopped");
