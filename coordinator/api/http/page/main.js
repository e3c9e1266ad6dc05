// Polls the server, shows its state, and asks for the API key when the server wants one.

import { offerChat } from "./chat.js";
import { badge, showCluster } from "./cluster.js";
import { byId, html, update } from "./dom.js";
import * as format from "./format.js";
import { History } from "./history.js";
import { showPlots } from "./plots.js";
import { ServerError, getText, setApiKey } from "./server.js";

const POLL_SECONDS = 1;
const HIDDEN_POLL_SECONDS = 10;
// A large cluster's status and metrics are long, so it is polled less often.
const MAX_BYTES_PER_SECOND = 250_000;
// After a failed poll the pause doubles, up to these limits. The server logs and counts each poll
// that it refuses, so those must be rare.
const MAX_PAUSE_IF_UNREACHABLE = 5;
const MAX_PAUSE_IF_REFUSED = 60;

const main = document.querySelector("main");
const history = new History();
let recoveryTimes = [];

const now = () => performance.now() / 1000;

function showState(state, notice) {
  update(byId("state"), badge(state));
  update(byId("notice"), notice);
  byId("notice").hidden = notice === "";
  document.title = `shardwell: ${state}`;
}

// Returns the server's state in a word or two, and what else a reader should know of it.
function stateOf(status) {
  if (status.draining) {
    return ["stopping", "The server is finishing its open requests, and takes no new ones."];
  }
  if (status.updating_weights) {
    return ["updating", "The ranks are loading new weights, for which new requests wait."];
  }
  if (status.sleeping) return ["asleep", "The ranks have given their memory up, until /wake_up."];
  if (!status.ready) {
    return status.groups.some((group) => group.state === "recovering")
      ? ["recovering", "No group is ready. Requests wait for one to recover."]
      : ["starting", "No group is ready yet. Its ranks are loading or missing."];
  }
  const resize = `Resizing to ${format.plural(status.data_parallel_size, "group")} of ` +
    `${format.plural(status.tensor_parallel_size, "rank")}.`;
  return ["ready", status.resizing ? resize : status.resize_failure];
}

function showModel(info) {
  const facts = [
    info.quantization !== "none" && info.quantization,
    `context of ${format.plural(info.max_model_len, "token")}`,
    `version ${info.version}`,
  ];
  update(byId("model"),
    html("b", {}, info.name),
    html("span", { class: "muted" }, facts.filter(Boolean).join(" · ")));
}

// Polls once, and shows the result. Returns the seconds to wait before the next poll.
async function poll() {
  const text = await getText("status");
  const time = now();
  const status = JSON.parse(text);
  // A proxy may withhold the metrics. Only the plots of latency need them.
  const metrics = await getText("metrics").catch(() => "");
  history.add(time, status, metrics);
  recoveryTimes = status.recent_recoveries.map((recovery) => time - recovery.seconds_ago);
  showState(...stateOf(status));
  showModel(status.model_info);
  showPlots(history.points, recoveryTimes);
  showCluster(status);
  offerChat(status.model_info.has_chat_template && status.model_info.runner === "generate");
  main.hidden = false;
  main.classList.remove("stale");
  const least = document.hidden ? HIDDEN_POLL_SECONDS : POLL_SECONDS;
  return Math.max(least, (text.length + metrics.length) / MAX_BYTES_PER_SECOND);
}

// Shows the form until a key has been entered, and returns that key.
async function askForKey(complaint) {
  const form = byId("key-form");
  main.hidden = true;
  update(byId("model"));
  showState("locked", "");
  update(byId("key-error"), complaint);
  form.hidden = false;
  byId("key").focus();
  await new Promise((resolve) => form.addEventListener("submit", resolve, { once: true }));
  const key = byId("key").value.trim();
  form.reset();
  form.hidden = true;
  // No other characters are allowed in a key, and a header could not carry them.
  return /^[ -~]+$/.test(key) ? key : askForKey("That key is wrong: a key is printable ASCII.");
}

function showFailure(error) {
  const cause = error instanceof ServerError
    ? `gave an error: ${error.message}`
    : `cannot be reached (${error.message})`;
  const stale = main.hidden ? "" : " The page shows what it last heard.";
  showState("unreachable", `The server ${cause}.${stale} Trying again…`);
  showPlots(history.points, recoveryTimes);
  main.classList.add("stale");
}

// Waits for that long, or until the reader comes back to this tab.
function pause(seconds) {
  return new Promise((resolve) => {
    setTimeout(resolve, 1000 * seconds);
    document.onvisibilitychange = () => document.hidden || resolve();
  });
}

async function pollForever() {
  let hasKey = false;
  let failures = 0;
  showState("connecting", "");
  while (true) {
    try {
      await pause(await poll());
      failures = 0;
    } catch (error) {
      history.addGap(now());
      if (error.status === 401) {
        // Nothing is polled while the form is open, so each key costs at most one refusal.
        setApiKey(await askForKey(hasKey ? "That key is wrong." : ""));
        hasKey = true;
      } else {
        showFailure(error);
        const limit = error.status < 500 ? MAX_PAUSE_IF_REFUSED : MAX_PAUSE_IF_UNREACHABLE;
        await pause(Math.min(POLL_SECONDS * 2 ** failures++, limit));
      }
    }
  }
}

byId("key-form").addEventListener("submit", (event) => event.preventDefault());
pollForever();
