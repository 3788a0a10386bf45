// Talks to the service. EventSource can neither POST nor send a token, so this uses fetch.

let credentials = {};

export function useToken(token) {
  credentials = { Authorization: `Bearer ${encodeURI(token)}` };
}

export async function about() {
  return (await fetch("about", { headers: credentials })).json();
}

/** Yields [name, data] for each event. A refusal comes as an "error" event too. */
export async function* post({ path, body, headers }, signal) {
  const response = await fetch(path, {
    method: "POST",
    headers: {
      ...credentials,
      ...headers,
      "Content-Type": "application/json",
      Accept: "text/event-stream",
    },
    body: JSON.stringify(body),
    signal,
  });
  if (!response.ok) {
    yield ["error", await response.json()];
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (unread + chunk.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const event = /^event: (\w+)\ndata: (.*)$/s.exec(block); // a ping has neither
      if (event) yield [event[1], JSON.parse(event[2])];
    }
  }
}
