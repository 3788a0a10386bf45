// The chat class behind `useChat`. Its transport checks every chunk against the schema.
import { setTimeout } from "node:timers/promises";
import * as ai from "ai";

class Chat extends ai.AbstractChat {}

export class AiSdk {
  emitted = [];
  line = new AbortController();

  constructor(api, user, id) {
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
      snapshot: (value) => structuredClone(value),
    };
    const fetchUntilDropped = (url, init) =>
      fetch(url, { ...init, signal: AbortSignal.any([init.signal, this.line.signal].filter(Boolean)) });
    const transport = new ai.DefaultChatTransport({ api, headers: { user }, fetch: fetchUntilDropped });
    const onData = (part) => this.emitted.push(part.data);
    this.chat = new Chat({ id, state, transport, onData });
  }

  send(text, image) {
    const files = image ? [{ type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` }] : [];
    return this.chat.sendMessage({ text, files });
  }

  async decideAndSend(answers, text) {
    await this.#decide(answers);
    await this.send(text);
  }

  async #decide(answers) {
    for (const [id, answer] of Object.entries(answers)) {
      await this.chat.addToolApprovalResponse({ id, ...answer });
    }
  }

  async answer(answers) {
    await this.#decide(answers);
    if (!this.wouldSend()) throw new Error("useChat would not send these answers by itself");
    await this.chat.sendMessage();
  }

  async give(output, errorText) {
    const { toolCallId } = this.chat.lastMessage.parts.findLast((part) => ai.isToolUIPart(part) && part.state !== "output-available");
    await this.chat.addToolOutput({ toolCallId, ...(errorText ? { state: "output-error", errorText } : { output }) });
    const isOurs = !this.chat.lastMessage.parts.find((part) => part.toolCallId === toolCallId).providerExecuted;
    if (isOurs && !ai.lastAssistantMessageIsCompleteWithToolCalls({ messages: this.chat.messages })) {
      throw new Error("useChat would not send this output by itself");
    }
    await this.chat.sendMessage();
  }

  // The connection breaks once a call has begun, as it does when a network fails.
  async sendAndDrop(text) {
    const sent = this.chat.sendMessage({ text }, { headers: { "Run-Detached": "true" } });
    while (!this.chat.lastMessage?.parts.some(ai.isToolUIPart)) await setTimeout(10);
    this.line.abort(new TypeError("network error"));
    await sent;
    this.line = new AbortController();
  }

  resume() {
    return this.chat.resumeStream();
  }

  refresh() {
    return this.chat.sendMessage();
  }

  regenerate() {
    return this.chat.regenerate();
  }

  wouldSend() {
    return ai.lastAssistantMessageIsCompleteWithApprovalResponses({ messages: this.chat.messages });
  }

  async view() {
    const { messages, error } = this.chat;
    if (!error) await ai.validateUIMessages({ messages });
    if (!error && this.wouldSend()) throw new Error("useChat would send again, for ever");
    const parts = messages.filter((each) => each.role === "assistant").flatMap((each) => each.parts);
    const texts = (type) => parts.filter((part) => part.type === type).map((part) => part.text);
    const tools = parts.filter(ai.isToolUIPart);
    return {
      texts: texts("text"),
      reasoning: texts("reasoning"),
      calls: tools.map((part) => [ai.getToolName(part), part.input, outcome(part)]),
      asked: tools.filter((part) => part.state === "approval-requested").map((part) => part.approval.id),
      emitted: this.emitted,
      status: messages.at(-1).metadata?.status ?? null,
      error: error?.message ?? null,
    };
  }
}

function outcome({ state, output }) {
  if (state === "output-available") return output?.awaiting_approval || output?.answer_later ? "waits" : output;
  return { "output-denied": "failed", "output-error": "failed" }[state] ?? null;
}
