// Asks before something that cannot be taken back.

import { byId } from "./text.js";

/** Resolves to whether the user pressed `action`. The focus begins on the button that declines. */
export function confirmed(warning, action) {
  const dialog = byId("confirm");
  const [no, yes] = dialog.querySelectorAll("button");
  byId("warning").textContent = warning;
  yes.textContent = action;
  yes.onclick = () => dialog.close("yes");
  no.onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
