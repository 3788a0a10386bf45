// A double click, a double tap or a held key does one thing, whatever has slid beneath it.

const DOUBLE_MS = 500;
const DOUBLE_PIXELS = 32;
const CONTROLS = "button, a";

/** Such a click has no place. Firefox counts one on a link as it does the mouse's. */
const isByKey = (event) => event.detail === 0 || event.pointerType === "";

export function ignoreRepeats() {
  let last = null;
  let beganAsRepeat = false; // a second press counts from when it began, however long it is held
  const isRepeat = (event) =>
    last &&
    !isByKey(event) &&
    (event.detail > 1 || event.timeStamp - last.timeStamp < DOUBLE_MS) &&
    Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < DOUBLE_PIXELS;
  const swallow = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const listen = (name, listener) => addEventListener(name, listener, { capture: true });

  listen("mousedown", (event) => {
    beganAsRepeat = isRepeat(event);
    if (beganAsRepeat) swallow(event); // it would move the focus
  });
  listen("click", (event) => {
    if (isRepeat(event) || (beganAsRepeat && !isByKey(event))) swallow(event);
    else if (!isByKey(event)) last = event.target.closest(CONTROLS) ? event : null;
  });
  listen("keydown", (event) => event.repeat && event.key === "Enter" && swallow(event));
}
