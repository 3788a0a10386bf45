// Drives the official clients. Each line in is a command, and each line out is what a user sees.
import { createInterface } from "node:readline";
import { AgUi } from "./ag-ui.js";
import { AiSdk } from "./ai-sdk.js";

const chats = new Map();
console.warn = (...words) => {
  throw new Error(`the client warned: ${words.join(" ")}`);
};

for await (const line of createInterface({ input: process.stdin })) {
  const { url, user, thread, action, args } = JSON.parse(line);
  const key = `${url} ${user} ${thread}`;
  if (!chats.has(key)) chats.set(key, new (url.endsWith("ag-ui") ? AgUi : AiSdk)(url, user, thread));
  try {
    await chats.get(key)[action](...args);
    console.log(JSON.stringify(await chats.get(key).view()));
  } catch (error) {
    console.log(JSON.stringify({ invalid: error.stack }));
  }
}
