// Who is signed in.

import * as memory from "./memory.js";
import { Service } from "./service.js";
import { byId } from "./text.js";
import { persist } from "./waiting.js";

const UNKNOWN = "The service does not know that token.";
const EXPIRED = "Your sign-in is no longer valid. Sign in again.";

export class Session {
  #current = new AbortController();
  #onEnter;
  #onLeave;

  /** `onEnter(service, me)` shows a user's page, and `onLeave()` the form in its place. */
  constructor({ onEnter, onLeave }) {
    this.#onEnter = onEnter;
    this.#onLeave = onLeave;
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      this.signIn(byId("token").value);
    };
    byId("switch").onclick = () => this.#showForm("");
    byId("stay").onclick = () => this.signIn("");
    byId("sign-out").onclick = () => {
      memory.forgetTyping();
      history.replaceState(null, "", location.pathname + location.search);
      this.signIn("");
    };
  }

  resume() {
    return this.#enter(memory.token.get(), EXPIRED);
  }

  signIn(typed) {
    const token = typed.normalize("NFKC").trim();
    return this.#enter(token.replace(/^bearer\s+/i, ""), UNKNOWN);
  }

  async #enter(token, ifRefused) {
    const signal = this.#restart();
    memory.token.set(token);
    const me = await whoIs(token, signal);
    if (signal.aborted) return;
    if (!me.user) return this.#showForm(me.problem ?? (token ? ifRefused : ""));
    // Where no token is needed, a wrong one can pass for none.
    if (token && ifRefused === UNKNOWN && (await whoIs("", signal)).user === me.user) {
      return this.#showForm(UNKNOWN);
    }
    if (signal.aborted) return;
    if (![me.user, ""].includes(memory.lastUser.get())) {
      memory.forgetTyping();
      if (location.hash.startsWith("#chat=")) history.replaceState(null, "", "#");
    }
    memory.lastUser.set(me.user);
    byId("token").value = "";
    byId("user").textContent = me.user;
    byId("switch").hidden = Boolean(token);
    byId("sign-out").hidden = !token;
    this.#onEnter(new Service(token, signal, () => this.#showForm(EXPIRED)), me);
  }

  async #showForm(problem) {
    const signal = this.#restart();
    memory.token.set("");
    this.#onLeave();
    byId("user").textContent = "";
    byId("token-problem").textContent = problem;
    byId("token").focus();
    byId("token").select();
    const { user } = await whoIs("", signal);
    if (signal.aborted) return;
    byId("stay").hidden = !user;
    byId("stay").textContent = user ? `Go on as ${user}` : "";
  }

  #restart() {
    this.#current.abort();
    this.#current = new AbortController();
    return this.#current.signal;
  }
}

function whoIs(token, signal) {
  return persist(() => new Service(token, signal).get("me"), signal).catch((problem) =>
    problem.status === 401 ? {} : { problem: `That failed: ${problem.message}.` },
  );
}
