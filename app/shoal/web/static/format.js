// Colors, number and time formatting, and DOM element creation.

const PALETTE = [
  "#4cc9f0", "#ffb454", "#7ee0b0", "#ff7a8a", "#c3a2ff", "#f4e285", "#6c9bff", "#f78fd4",
  "#b5e05a", "#ff9466", "#45d6c8", "#d9b99b", "#a5c8ff",
];
const DURATION_UNITS = [["years", 31557600], ["d", 86400], ["h", 3600], ["min", 60]];
const DAY_MS = 86400000;
const INTEGER_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

const paletteIndexById = new Map();
export const getColor = (id) =>
  id < 0 ? "#5b6b85" : PALETTE[paletteIndexById.get(id) ?? id % PALETTE.length];

// A cluster keeps its color while the page is open. A new one gets the color least used by `ids`.
export function assignColors(ids) {
  const useCounts = PALETTE.map(() => 0);
  for (const id of ids.filter((id) => paletteIndexById.has(id))) useCounts[paletteIndexById.get(id)]++;
  for (const id of ids) {
    if (id < 0 || paletteIndexById.has(id)) continue;
    paletteIndexById.set(id, useCounts.indexOf(Math.min(...useCounts)));
    useCounts[paletteIndexById.get(id)]++;
  }
}

// String children become text nodes, so record content is never parsed as markup.
export function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Plotly parses a subset of HTML in its labels.
export const escapeHtml = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

export function formatNumber(value) {
  if (typeof value !== "number") return String(value ?? "–");
  const magnitude = Math.abs(value);
  return magnitude >= 1000 && magnitude < 1e15
    ? INTEGER_FORMAT.format(value)
    : String(Number(value.toPrecision(4)));
}

export const formatPercent = (share) => `${(share * 100).toFixed(share < 0.1 ? 1 : 0)}%`;
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatDuration(durationMs) {
  const seconds = Math.max(durationMs, 0) / 1000;
  const [unit, unitSeconds] = DURATION_UNITS.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.round(seconds / unitSeconds)} ${unit}`;
}

// In UTC, like the command line.
export function formatTime(time) {
  const date = new Date(time);
  return time === null || isNaN(date) ? "" : date.toISOString().slice(0, -5).replace("T", " ");
}

// The time of day if `time` is within a day of `now`, otherwise the date.
export function formatShortTime(time, now) {
  const text = formatTime(time);
  return now - time < DAY_MS && time % DAY_MS !== 0 ? text.slice(-8) : text.slice(0, -9);
}
