// `HttpAgent` checks the order of events, and each is checked here against the schemas too.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { EventSchemas, MessageSchema } from "@ag-ui/core/schemas";

console.error = () => {}; // it prints each error that it also throws

export class AgUi {
  emitted = [];

  constructor(url, user, threadId) {
    this.agent = new HttpAgent({ url, headers: { user }, threadId });
  }

  send(text, image) {
    this.type(text, image);
    return this.refresh();
  }

  // The message goes with whatever is sent next.
  type(text, image) {
    const source = { type: "data", mimeType: "image/png", value: image };
    const content = image ? [{ type: "image", source }, { type: "text", text }] : text;
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
  }

  answer(answers) {
    const entry = ([interruptId, payload]) => ({ interruptId, status: "resolved", payload });
    return this.refresh({ resume: Object.entries(answers).map(entry) });
  }

  give(output, error) {
    const { messages } = this.agent;
    const isOpen = ({ id }) => !messages.some((each) => each.toolCallId === id);
    const toolCallId = messages.flatMap((each) => each.toolCalls ?? []).findLast(isOpen).id;
    const content = JSON.stringify(output);
    this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content, ...(error && { error }) });
    return this.refresh();
  }

  abandon() {
    const entry = ({ id }) => ({ interruptId: id, status: "cancelled" });
    return this.refresh({ resume: this.agent.pendingInterrupts.map(entry) });
  }

  regenerate() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex((each) => each.role === "user") + 1));
    this.agent.pendingInterrupts = [];
    return this.refresh();
  }

  async refresh(parameters = {}) {
    const events = [];
    this.error = this.status = this.outcome = null;
    try {
      await this.agent.runAgent(parameters, {
        onEvent: ({ event }) => void events.push(event),
        onRunFinishedEvent: ({ outcome }) => void (this.outcome = outcome),
      });
    } catch (error) {
      if (events.length && events.at(-1).type !== "RUN_ERROR") throw error;
      this.error = error.message;
    }
    for (const event of events) {
      EventSchemas.parse(event);
      if (event.type === "CUSTOM") this.emitted.push(event.value.data);
    }
    const last = events.at(-1);
    if (last?.type === "RUN_ERROR") this.error = last.message;
    else if (last) this.status = last.result.status;
  }

  view() {
    const messages = this.agent.messages.map((each) => MessageSchema.parse(each));
    const texts = (role) => messages.filter((each) => each.role === role && each.content).map((each) => each.content);
    const outcome = ({ id }) => {
      const outputs = messages.filter((each) => each.toolCallId === id);
      if (outputs.length > 1) throw new Error(`call ${id} has ${outputs.length} outputs`);
      const told = outputs[0] && JSON.parse(outputs[0].content);
      if (outputs[0] && !outputs[0].id.endsWith("-output")) return outputs[0].error ? "failed" : told;
      return !told ? null : told.ok ? told.data : ["awaiting_approval", "answer_later"].includes(told.code) ? "waits" : "failed";
    };
    const calls = messages.flatMap((each) => each.toolCalls ?? []);
    return {
      texts: texts("assistant"),
      reasoning: texts("reasoning"),
      calls: calls.map((call) => [call.function.name, JSON.parse(call.function.arguments), outcome(call)]),
      asked: this.agent.pendingInterrupts.map((each) => each.id),
      interrupts: this.agent.pendingInterrupts,
      outcome: this.outcome,
      emitted: this.emitted,
      status: this.status,
      error: this.error,
    };
  }
}
