// The chat box. The conversation lives only in this page, which sends all of it with each message.

import { byId, html } from "./dom.js";
import * as format from "./format.js";
import { ServerError, streamChat } from "./server.js";

const turns = byId("turns");
const input = byId("message");

// The messages that the next request will carry.
let conversation = [];
// The AbortController of the answer that is being streamed, or null.
let streaming = null;

// Whether the log follows new text. It does until the reader scrolls up.
let isFollowing = true;
let isScrollPending = false;
let lastScrollTop = 0;

function follow() {
  if (isScrollPending) return;
  isScrollPending = true;
  requestAnimationFrame(() => {
    isScrollPending = false;
    if (isFollowing) turns.scrollTop = turns.scrollHeight;
  });
}

// One answer in the log.
class Answer {
  #reasoning = new Text();
  #content = new Text();
  #details = html("details", { class: "reasoning", open: "", hidden: "" },
    html("summary", {}, "Reasoning"), html("p", {}, this.#reasoning));
  #element = html("div", { class: "answer" },
    this.#details, html("p", { class: "content" }, this.#content));

  constructor() {
    turns.append(this.#element);
  }

  get content() {
    return this.#content.data;
  }

  add({ reasoning = "", content = "" }) {
    if (reasoning) this.#details.hidden = false;
    this.#reasoning.appendData(reasoning);
    this.#content.appendData(content);
    follow();
  }

  end(note, className = "muted") {
    this.#element.append(html("p", { class: `note ${className}` }, note));
    follow();
  }
}

// Streams the reply to `messages` into `answer`, and returns a line that sums it up.
async function streamInto(answer, messages, signal) {
  const start = performance.now();
  let firstTokenMs, finishReason, usage;
  for await (const chunk of streamChat(messages, signal)) {
    firstTokenMs ??= performance.now() - start;
    usage = chunk.usage ?? usage;
    for (const choice of chunk.choices) {
      answer.add(choice.delta);
      finishReason = choice.finish_reason ?? finishReason;
    }
  }
  const tokens = format.plural(usage.completion_tokens, "token");
  const summary = `${tokens}, the first after ${format.duration(firstTokenMs / 1000)}`;
  return finishReason === "length" ? `${summary}. The length limit ended it.` : summary;
}

function setStreaming(controller) {
  streaming = controller;
  // A button that is hidden loses the focus.
  if (byId("chat-form").contains(document.activeElement)) input.focus();
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
  // A screen reader then reads the whole answer, and not each token.
  turns.setAttribute("aria-busy", controller !== null);
}

async function send() {
  const question = { role: "user", content: input.value };
  if (streaming !== null || question.content.trim() === "") return;
  input.value = "";
  turns.append(html("p", { class: "question" }, question.content));
  const answer = new Answer();
  isFollowing = true;
  follow();
  // If Clear is pressed meanwhile, this list is no longer the conversation.
  const earlier = conversation;
  const controller = new AbortController();
  setStreaming(controller);
  try {
    answer.end(await streamInto(answer, [...earlier, question], controller.signal));
  } catch (error) {
    if (controller.signal.aborted) {
      answer.end("Stopped.");
    } else {
      const cause = error instanceof ServerError
        ? error.message
        : "the connection to the server failed";
      answer.end(`Error: ${cause}`, "error");
      if (answer.content === "") input.value ||= question.content;
    }
  }
  // Many chat templates require the roles to alternate, so a question with no answer is dropped.
  if (answer.content !== "") earlier.push(question, { role: "assistant", content: answer.content });
  setStreaming(null);
}

export function offerChat(hasTemplate) {
  byId("no-chat").hidden = hasTemplate;
  byId("chat-form").hidden = byId("clear").hidden = turns.hidden = !hasTemplate;
}

byId("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
input.addEventListener("keydown", (event) => {
  // An input method uses Enter to confirm its characters.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
byId("chat").addEventListener("keydown", (event) => {
  if (event.key === "Escape") streaming?.abort();
});
byId("stop").addEventListener("click", () => streaming?.abort());
byId("clear").addEventListener("click", () => {
  streaming?.abort();
  conversation = [];
  turns.replaceChildren();
  input.focus();
});
turns.addEventListener("scroll", () => {
  const isAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 4;
  // New text also moves the end away, so only a move upwards counts as the reader's.
  if (isAtEnd || turns.scrollTop < lastScrollTop) isFollowing = isAtEnd;
  lastScrollTop = turns.scrollTop;
});
