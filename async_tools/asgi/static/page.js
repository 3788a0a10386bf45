// The page: signing in, asking, and playing one request at a time.

import { about, useToken } from "./service.js";
import { Turn } from "./turn.js";

const byId = (id) => document.getElementById(id);
let previousRunId = null;
let playing = null;

async function introduce() {
  const { notice, user } = await about();
  byId("notice").textContent = notice;
  byId("user").textContent = user ? `customer ${user}` : "";
  byId("sign-in").hidden = Boolean(user);
  byId("ask").hidden = byId("examples").hidden = !user;
  byId(user ? "question" : "token").focus({ preventScroll: true });
  return user;
}

function ask(question) {
  if (playing || !question.trim()) return;
  const turn = new Turn(question, send);
  byId("turns").append(turn.element);
  byId("question").value = "";
  byId("new-chat").hidden = false;
  send(turn, {
    path: "runs",
    body: { input: question, previous_run_id: previousRunId },
    headers: { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") },
  });
}

async function send(turn, request) {
  setPlaying(new AbortController());
  byId("question").focus({ preventScroll: true });
  const follow = new ResizeObserver(() => turn.element.scrollIntoView({ block: "nearest" }));
  follow.observe(turn.element);
  const result = await turn.play(request, playing.signal);
  follow.disconnect();
  setPlaying(null);
  if (result && result.status !== "paused") previousRunId = result.run_id;
  byId("announcer").textContent = turn.summary;
  turn.element.scrollIntoView({ block: "nearest" });
  // The card takes the focus, not its button, so that a stray Enter approves nothing.
  if (!byId("question").value) turn.element.querySelector(".approval")?.focus();
}

function setPlaying(controller) {
  playing = controller;
  byId("stop").hidden = !playing;
  byId("send").hidden = Boolean(playing);
  for (const button of document.querySelectorAll("#turns button, #examples button, #new-chat")) {
    button.disabled = Boolean(playing);
  }
}

byId("ask").onsubmit = (event) => {
  event.preventDefault();
  ask(byId("question").value);
};
byId("stop").onclick = () => {
  playing.abort();
  byId("question").focus();
};
byId("new-chat").onclick = () => {
  previousRunId = null;
  byId("turns").replaceChildren();
  byId("new-chat").hidden = true;
  byId("question").focus();
};
for (const example of document.querySelectorAll("#examples button")) {
  example.onclick = () => ask(example.querySelector("span").textContent);
}
byId("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  useToken(byId("token").value.normalize("NFKC").trim());
  byId("token-problem").textContent = await introduce().then(
    (user) => (user ? "" : "The shop does not know that token."),
    () => "The shop cannot be reached.",
  );
};

introduce().catch(() => {
  byId("notice").textContent = "The shop cannot be reached. Reload to try again.";
});
