// Runs an example from the docs: `node example.js SOURCE ACTION...`. A component is rendered, and
// used as the actions say. `wait` prints a line, and waits for one.
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { createElement } from "react";
import { create } from "react-test-renderer";
import { transform } from "sucrase";

const [source, ...actions] = process.argv.slice(2);
const jsx = { transforms: ["jsx"], jsxRuntime: "automatic", production: true };
const resolved = (_, name) => `from "${import.meta.resolve(name)}"`;
const code = transform(source, jsx).code.replace(/from "(.+?)"/g, resolved);
globalThis.token = "ada";
const { default: Chat } = await import(`data:text/javascript,${encodeURIComponent(code)}`);

if (Chat) {
  const screen = create(createElement(Chat, { token }));
  const words = (node) =>
    typeof node === "string" ? node
    : node?.props?.disabled ? "(disabled)"
    : (node?.children ?? []).map(words).join(" ");
  const shown = () => words({ children: [screen.toJSON()].flat() });
  const see = async (text) => {
    for (let tries = 0; !shown().includes(text); tries++) {
      if (tries > 1000) throw new Error(`no "${text}" in: ${shown()}`);
      await setTimeout(20);
    }
  };
  const can = {
    see,
    async say(text) {
      await see("Send");
      screen.root.findByType("form").props.action(new Map([["text", text]]));
    },
    async press(label) {
      await see(label);
      screen.root.find((node) => node.type === "button" && words(node) === label).props.onClick();
    },
    async wait() {
      console.log();
      await once(process.stdin, "data");
    },
  };
  for (const action of actions) {
    const [verb, ...rest] = action.split(" ");
    await can[verb](rest.join(" "));
  }
  console.log(shown());
}
