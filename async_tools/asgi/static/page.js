// Starts the page.

import { ignoreRepeats } from "./clicks.js";
import { Composer } from "./composer.js";
import { follow } from "./scroll.js";
import { Service } from "./service.js";
import { Session } from "./session.js";
import { byId } from "./text.js";
import { persist } from "./waiting.js";
import { showView, Workspace } from "./workspace.js";

const anyone = new Service();
const about = await persist(() => anyone.get("about"), anyone.signal);
document.title = byId("title").textContent = about.title;
byId("notice").textContent = about.notice;

const composer = new Composer(about.examples);
let workspace = null;

/** Leaves nothing of one user's for the next. */
function clear(isSignedIn) {
  const own = "#turns, #told, #chats, #requests, #announcer, #trouble, #warning, .count, a.banner";
  for (const element of document.querySelectorAll(own)) element.replaceChildren();
  byId("confirm").close();
  showView(isSignedIn ? null : "sign-in");
  byId("menu").hidden = byId("open-menu").hidden = !isSignedIn;
}

const session = new Session({
  onEnter(service, me) {
    clear(true);
    composer.takeBack();
    workspace = new Workspace(service, me, composer);
    workspace.open();
  },
  onLeave() {
    workspace = null;
    composer.detach();
    clear(false);
  },
});

/** Signs in from a link that ends in #token=…, which then leaves the address and the history. */
function takeToken() {
  const [, token] = /^#token=(.+)/.exec(location.hash) ?? [];
  if (!token) return false;
  history.replaceState(null, "", location.pathname + location.search);
  session.signIn(new URLSearchParams(`t=${token.replaceAll("+", "%2B")}`).get("t"));
  return true;
}

addEventListener("hashchange", () => takeToken() || workspace?.route());
addEventListener("pageshow", ({ persisted }) => persisted && session.resume());
byId("menu").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  workspace.go(link.hash); // also where it is the address already
});
// On a narrow screen the menu covers the page, so Tab must not reach what is behind it.
byId("menu").addEventListener("beforetoggle", ({ newState }) => {
  for (const behind of document.querySelectorAll("header, main"))
    behind.inert = newState === "open";
});
matchMedia("(min-width: 60rem)").onchange = () => byId("menu").togglePopover(false);
history.scrollRestoration = "manual";
ignoreRepeats();
follow(byId("chat"));
if (!takeToken()) session.resume();
