// The cluster list, the details of the selected cluster, and the event feed.

import {
  createElement, formatDuration, formatNumber, formatPercent, formatShortTime, formatTime, getColor,
} from "./format.js";

const MAX_LISTED_CLUSTERS = 100;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const RATE_UNITS = [["per second", 1], ["per minute", 60], ["per hour", 3600], ["per day", 86400]];
const renderMuted = (...children) => createElement("span", "muted", ...children);
const renderMessage = (text) => createElement("p", "muted", text);

function renderBadge(id) {
  const badge = createElement("span", "badge", String(id));
  badge.style.background = getColor(id);
  return badge;
}

// `key` identifies the row across redraws.
function renderRow(key, id, title, ...children) {
  const row = createElement("button", "row", ...children);
  Object.assign(row.dataset, { key, cluster: id });
  row.title = title;
  return row;
}

// A focused row is updated in place, because detaching it would lose the focus and a key press.
export function replaceRows(container, rows) {
  const focused = document.activeElement;
  const index = focused.parentElement === container ? rows.findIndex((row) => row.dataset.key === focused.dataset.key) : -1;
  if (index < 0) return container.replaceChildren(...rows);
  for (const child of [...container.children]) if (child !== focused) child.remove();
  focused.replaceChildren(...rows[index].childNodes);
  focused.title = rows[index].title;
  focused.before(...rows.slice(0, index));
  focused.after(...rows.slice(index + 1));
}

const renderMarks = (marks) => marks.map((mark) => createElement("span", `mark ${mark}`, mark));

// The vertical scale runs from 0 to the cluster's own maximum.
function renderTrend(id, shares) {
  const [svg, area, line] = ["svg", "polygon", "polyline"].map((tag) => document.createElementNS(SVG_NAMESPACE, tag));
  const [maxShare, width] = [Math.max(...shares) || 1, Math.max(shares.length - 1, 1)];
  const points = shares.map((share, index) => `${index},${1 - share / maxShare}`).join(" ");
  svg.setAttribute("class", "trend");
  svg.setAttribute("viewBox", `0 0 ${width} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.style.color = getColor(id);
  area.setAttribute("points", `0,1 ${points} ${width},1`);
  line.setAttribute("points", points);
  svg.append(area, line);
  return svg;
}

function renderGain(gain) {
  const points = Math.round(gain * 1000) / 10;
  const text = gain === null ? "" : `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(1)} pp`;
  const element = createElement("span", "gain muted", text);
  element.title = "Growth: the share of recent records minus the baseline share, in percentage points";
  return element;
}

function renderClusterRow({ id, size, gist: summary, keywords, marks, trend, gain }) {
  const lines = keywords.length ? [keywords.join(", "), summary] : [summary];
  const heading = createElement("span", "heading", ...renderMarks(marks), createElement("bdi", "", lines[0]));
  return renderRow(
    id,
    id,
    lines.join("\n"),
    renderBadge(id),
    createElement("span", "text lines", heading, ...lines.slice(1).map((line) => renderMuted(line))),
    renderTrend(id, trend),
    createElement("span", "figures lines", createElement("span", "size", formatNumber(size)), renderGain(gain)),
  );
}

// `clusters` are in order of size.
export function renderClusterRows(clusters, search, sortKey) {
  const query = search.trim().toLowerCase();
  const matches = clusters.filter(({ id, gist: summary, keywords, marks }) =>
    [id, summary, ...keywords, ...marks].join(" ").toLowerCase().includes(query),
  );
  if (!matches.length) return [renderMessage(query ? "No cluster matches." : "No clusters.")];
  if (sortKey === "growth") matches.sort((a, b) => (b.gain ?? 0) - (a.gain ?? 0));
  const rows = matches.slice(0, MAX_LISTED_CLUSTERS).map(renderClusterRow);
  const omittedCount = matches.length - rows.length;
  if (!omittedCount) return rows;
  return [...rows, renderMessage(`and ${formatNumber(omittedCount)} more; use Find to list them`)];
}

export function renderEventRows(events, now) {
  if (!events.length) return [renderMessage("None among the latest events.")];
  return events.map(({ number, time, type, cluster, text }) => {
    const timeCells = time === null ? [] : [renderMuted(formatShortTime(time, now))];
    const textCells = [createElement("span", `type ${type}`, type), createElement("span", "text", text)];
    return renderRow(number, cluster, `${formatTime(time)} ${text}`, ...timeCells, ...textCells);
  });
}

function renderStatistics(cluster, now) {
  const hasAge = cluster.born_time !== null && now !== null;
  const statistics = {
    records: formatNumber(cluster.size),
    share: formatPercent(cluster.share),
    ...formatRate(cluster.rate),
    age: hasAge ? formatDuration(now - cluster.born_time) : "–",
    radius: cluster.radius,
    ...(cluster.recent_rate === undefined ? {} : { "recent share": formatPercent(cluster.recent_rate) }),
    ...(typeof cluster.growth === "number" ? { "of baseline": `${cluster.growth.toFixed(1)}×` } : {}),
  };
  const renderCell = ([name, value]) => createElement("div", "", createElement("b", "", value), renderMuted(name));
  return createElement("div", "statistics", ...Object.entries(statistics).map(renderCell));
}

// Returns {unit: text}, in the shortest unit for which the rate is at least 1.
function formatRate(perSecond) {
  if (perSecond === null) return {};
  const [unit, seconds] = RATE_UNITS.find(([, length]) => perSecond * length >= 1) ?? RATE_UNITS.at(-1);
  return { [unit]: formatNumber(Number((perSecond * seconds).toPrecision(3))) };
}

function renderExemplars({ exemplars: recordIds, notes: copiedFields }) {
  const formatField = ([name, value]) => (typeof value === "string" ? value : `${name}=${JSON.stringify(value)}`);
  const formatFields = (fields) => Object.entries(fields).map(formatField).join(" · ");
  if (copiedFields.length !== recordIds.length) {
    return [recordIds.join(", "), ...copiedFields.map(formatFields)].map((text) => createElement("p", "", text));
  }
  return recordIds.map((id, index) =>
    createElement("p", "", renderMuted(id), " ", formatFields(copiedFields[index])),
  );
}

function renderFieldTable({ fields, distinctive }) {
  const renderField = ([name, center, spread]) =>
    createElement(
      "tr",
      distinctive.includes(name) ? "distinctive" : "",
      createElement("td", "", name),
      createElement("td", "", center),
      createElement("td", "muted", spread),
    );
  return createElement("table", "", ...fields.map(renderField));
}

function renderKeywords({ keywords = [] }) {
  const terms = keywords.map((keyword) => createElement("bdi", "keyword", keyword));
  return terms.length ? [createElement("h4", "", "Keywords"), createElement("div", "keywords", ...terms)] : [];
}

export function renderDetails({ id, cluster, events }, marks, now) {
  const heading = createElement("h3", "", renderBadge(id), `Cluster ${id}`, ...renderMarks(marks));
  const eventSection = [createElement("h4", "", "Events"), ...renderEventRows(events, now)];
  if (!cluster) return [heading, renderMessage("Not live at this time."), ...eventSection];
  const legend = cluster.distinctive.length ? "; distinctive fields are in blue" : "";
  const fieldSection = cluster.fields.length
    ? [createElement("h4", "", `Center and spread${legend}`), renderFieldTable(cluster)]
    : [];
  return [
    heading,
    renderStatistics(cluster, now),
    ...renderKeywords(cluster),
    createElement("h4", "", "Typical records"),
    ...renderExemplars(cluster),
    ...fieldSection,
    ...eventSection,
  ];
}
