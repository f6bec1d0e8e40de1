// The header's totals and data age, and the notices below it.

import { createElement, formatCount, formatDuration, formatNumber, formatTime } from "./format.js";

function describeTime({ time, freshness: { age_ms: ageMs, is_ahead: isAhead } }) {
  if (time === null) return "no times";
  return `${formatTime(time)} UTC, ${isAhead ? `${formatDuration(-ageMs)} ahead of the clock` : `${formatDuration(ageMs)} ago`}`;
}

// `isConnected` is false if the last request failed, so that `view` is outdated.
export function renderStatus(view, isLive, isConnected) {
  const snapshot = view.snapshots[view.shown];
  const dataAge = document.getElementById("data-age");
  dataAge.hidden = !snapshot;
  document.getElementById("totals").textContent = snapshot
    ? `${formatCount(view.clusters.length, "cluster")} · ${formatCount(snapshot.seq, "record")}`
    : "";
  if (!snapshot) return;
  const state = !isLive ? "snapshot" : isConnected && !view.error ? view.freshness.state : "stale";
  const label = { snapshot: "Snapshot", stale: "Stale data" }[state] ?? "Latest data";
  dataAge.textContent = `${label}: ${isConnected ? describeTime(view) : formatTime(view.time)}`;
  dataAge.className = state;
  dataAge.title = state === "stale" ? `No new snapshot for at least ${formatDuration(view.freshness.idle_ms)}` : "";
}

export function listNotices({ error, model, models, snapshots, shown, expired_seq: expiredSeq }) {
  if (error && !models.length) return [`Waiting for the deployment: ${error}`];
  const notices = error ? [`Not updating: ${error}`] : [];
  if (model !== null && !models.includes(model)) {
    notices.push(`There is no model "${model}". It has expired or has no snapshot yet, or the address is wrong.`);
  } else if (!snapshots.length) {
    notices.push("No snapshot yet. The first is taken at a model's 16th record.");
  } else if (expiredSeq !== null) {
    const [requested, nearest] = [expiredSeq, snapshots[shown].seq].map(formatNumber);
    notices.push(`The snapshot at record ${requested} has expired. This is the nearest one, at record ${nearest}.`);
  }
  return notices;
}

export function showNotices(notices) {
  const element = document.getElementById("notice");
  element.hidden = !notices.length;
  if (element.textContent !== notices.join("")) element.replaceChildren(...notices.map((text) => createElement("p", "", text)));
}
