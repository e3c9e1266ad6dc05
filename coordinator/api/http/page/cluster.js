// Shows the groups, spares, cache hits and recoveries of a ServerStatus (proto/shardwell.proto).

import { byId, html, svg, update } from "./dom.js";
import * as format from "./format.js";

// With more groups than this, each starts as one line, which opens to show its ranks.
const MAX_OPEN_GROUPS = 4;
// The summary names at most this many of the groups that are not ready.
const MAX_NAMED_GROUPS = 8;

function toneOf(state) {
  if (["ready", "spare"].includes(state)) return "good";
  return ["recovering", "aborting", "unreachable"].includes(state) ? "bad" : "busy";
}

// Returns the label for the state of the server, a group or a worker.
export const badge = (state) => html("span", { class: `badge ${toneOf(state)}` }, state);

// Draws `parts`, each a class name and an amount, as shares of `total`.
function bar(parts, total) {
  let start = 0;
  const rectangles = parts.map(([name, amount]) => {
    const width = total > 0 ? (100 * amount) / total : 0;
    start += width;
    return svg("rect", { class: name, x: `${start - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "bar", "aria-hidden": "true" }, rectangles);
}

function poolBar(pool) {
  return bar([["held", pool.held_pages], ["cached", pool.cached_pages]], pool.total_pages);
}

function poolLine(name, pool) {
  const total = pool.page_tokens > 0
    ? `${format.plural(pool.total_pages, "page")} of ${pool.page_tokens} tokens`
    : format.plural(pool.total_pages, "state");
  const amount = (state) =>
    html("span", { class: `key ${state}` }, `${format.count(pool[`${state}_pages`])} ${state}`);
  return html("div", { class: "pool" },
    html("span", {}, name),
    html("span", { class: "muted" }, total),
    html("div", {}, poolBar(pool), html("p", {}, ["held", "cached", "free"].map(amount))));
}

function workerLine(worker) {
  return html("li", { class: "worker" },
    html("span", {}, worker.rank === null ? "No rank" : `Rank ${worker.rank}`),
    html("span", {}, badge(worker.state)),
    html("span", {}, `${worker.worker_id}, pid ${worker.pid} on ${worker.host}`),
    html("span", { class: "muted" },
      [worker.device, worker.weight_bytes > 0 && `${format.bytes(worker.weight_bytes)} of weights`]
        .filter(Boolean).join(", ")));
}

// Returns what an operator should know of a group that is not as it was meant to be.
function groupWarnings(group) {
  const isWhole = group.state === "ready" && group.size >= group.full_size;
  return [
    !isWhole && group.last_failure && `Last failure: ${group.last_failure}`,
    ...group.disabled_gpu_features.map(({ name, cause, reason }) =>
      `The GPU feature ${name} is off: ` +
      (cause === "flag" ? "a flag says so" : `it failed its self-check on ${reason}`)),
  ].filter(Boolean);
}

function groupDetails(group, isOpen) {
  const ranks = group.ranks.length === group.full_size
    ? format.plural(group.full_size, "rank")
    : `${group.ranks.length} of ${format.plural(group.full_size, "rank")}`;
  const pools = [
    ["KV pool", group.pool],
    ["Window pool", group.window_pool],
    ["State pool", group.state_pool],
  ];
  return html("details", { id: `group-${group.number}`, class: "group", open: isOpen && "" },
    html("summary", {},
      html("b", {}, `Group ${group.number}`),
      html("span", {}, badge(group.state)),
      html("span", {},
        group.prefills && html("span", { class: "badge plain" }, "prefill"),
        `${ranks} · ${group.running} running · ${group.waiting} waiting`),
      group.pool !== null && poolBar(group.pool)),
    html("ul", {}, group.ranks.map(workerLine)),
    pools.map(([name, pool]) => pool !== null && poolLine(name, pool)),
    groupWarnings(group).map((text) => html("p", { class: "error" }, text)));
}

function groupsSummary(status, groups) {
  const unready = groups.filter((group) => group.state !== "ready").map((group) => group.number);
  const more = unready.length > MAX_NAMED_GROUPS ? ", …" : "";
  return [
    `${groups.length - unready.length} of ${groups.length} ready`,
    unready.length > 0 && `not ready: ${unready.slice(0, MAX_NAMED_GROUPS).join(", ")}${more}`,
    status.prefill_groups > 0 && `${status.prefill_groups} for prefill`,
    status.max_data_parallel_size > 0 && `may grow to ${status.max_data_parallel_size}`,
    status.unplaced > 0 && `${format.plural(status.unplaced, "request")} waiting for a group`,
  ].filter(Boolean).join(" · ");
}

function showGroups(status) {
  // A group's number is its place in the list, which is why the list keeps the removed ones.
  const groups = status.groups
    .map((group, number) => ({ ...group, number }))
    .filter((group) => group.state !== "removed");
  update(byId("groups-summary"), groupsSummary(status, groups));
  const areOpen = groups.length <= MAX_OPEN_GROUPS;
  update(byId("groups"), groups.map((group) => groupDetails(group, areOpen)));
}

function showSpares(spares) {
  const summary = spares.length > 0 ? format.plural(spares.length, "worker") : "none";
  update(byId("spares-summary"), summary);
  update(byId("spares"), spares.map(workerLine));
}

function showTiers(status) {
  const total = status.prompt_tokens;
  const hits = [
    ["pool", status.radix_hit_tokens],
    ["host", status.host_hit_tokens],
    ["peer", status.peer_hit_tokens],
    ["store", status.store_hit_tokens],
  ];
  const tier = ([name, tokens]) =>
    html("li", { id: `tier-${name}` },
      html("span", { class: `key tier-${name}` }, name),
      html("b", {}, format.percent(tokens, total)),
      html("span", { class: "muted" }, format.short(tokens)));
  update(byId("tiers-summary"), `of ${format.plural(total, "prompt token")}`);
  update(byId("tiers"),
    bar(hits.map(([name, tokens]) => [`tier-${name}`, tokens]), total),
    html("ul", {}, hits.map(tier)),
    (status.prefill_groups > 0 || status.handed_off_tokens > 0) &&
      html("p", { class: "muted" },
        `${format.plural(status.handed_off_tokens, "token")} handed off by prefill groups`));
}

function showRecoveries(status) {
  const recovery = ({ group, seconds, seconds_ago, cause }) =>
    html("li", {},
      html("div", { class: "heading" },
        html("span", {},
          html("b", {}, `Group ${group}`), ` recovered in ${format.duration(seconds)}`),
        html("span", { class: "muted" }, format.ago(seconds_ago))),
      html("p", { class: "muted" }, cause));
  const summary = status.recoveries > 0 ? `${format.count(status.recoveries)} in all` : "none";
  update(byId("recoveries-summary"), summary);
  update(byId("recoveries"), status.recent_recoveries.map(recovery));
}

export function showCluster(status) {
  showGroups(status);
  showSpares(status.spares);
  showTiers(status);
  showRecoveries(status);
}
