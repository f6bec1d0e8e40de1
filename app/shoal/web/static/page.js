// Polls the server for the view, and redraws the parts that have changed.

import { getAddressErrors, getSelection, pinModel, writeSelection } from "./address.js";
import { assignColors, formatTime } from "./format.js";
import { renderClusterRows, renderDetails, renderEventRows, replaceRows } from "./panels.js";
import { drawMap, drawTimeline } from "./plots.js";
import { listNotices, renderStatus, showNotices } from "./status.js";

const POLL_INTERVAL_MS = 1000;
const getElement = (id) => document.getElementById(id);

const renderedInputs = new Map();
let view = null;
let isRequestInFlight = false;
let isRefreshQueued = false;
let isPointerDown = false; // replacing an element under a pressed pointer would lose the click

function updateSelection(changes, isNewEntry = true) {
  writeSelection(changes, isNewEntry);
  refreshView();
}

// One request runs at a time. Calls made during it are coalesced into one more request.
async function refreshView() {
  isRefreshQueued = isRequestInFlight;
  if (isRequestInFlight) return;
  isRequestInFlight = true;
  try {
    await fetchView();
  } finally {
    isRequestInFlight = false;
    if (isRefreshQueued) refreshView();
  }
}

async function fetchView() {
  const query = String(getSelection());
  const response = await fetch(`api/view?${query}`).catch(() => null);
  if (response?.ok) {
    view = await response.json();
    if (view.model !== null && query === String(getSelection())) pinModel(view.model);
    await renderView();
  } else {
    showNotices([response ? await response.text() : "The server does not respond. Is `shoal ui` running?"]);
    if (view) renderStatus(view, !getSelection().has("seq"), false);
    if (view?.model !== getSelection().get("model")) document.querySelector("main").hidden = true;
  }
}

function renderIfChanged(id, inputs, render) {
  const key = JSON.stringify(inputs);
  if (renderedInputs.get(id) === key) return undefined;
  renderedInputs.set(id, key);
  return render();
}

function setOptions(id, names, values = names) {
  renderIfChanged(id, names, () => {
    const select = getElement(id);
    const previousValue = select.value;
    select.replaceChildren(...names.map((name, index) => new Option(name, values[index])));
    if (values.map(String).includes(previousValue)) select.value = previousValue;
    else if (id === "y-axis") select.selectedIndex = 1;
  });
}

async function renderView() {
  const isEmpty = !view.snapshots.length;
  showNotices([...getAddressErrors(), ...listNotices(view)]);
  document.querySelector("main").hidden = isEmpty;
  getElement("name").textContent = view.name === "shoal" ? "" : view.name;
  setOptions("model", view.models);
  if (!isRefreshQueued && getElement("model").value !== view.model) getElement("model").value = view.model;
  renderStatus(view, !getSelection().has("seq"), true);
  if (isEmpty) return;
  assignColors([...view.clusters, ...view.timeline].map(({ id }) => id));
  renderPanels();
  await renderPlots(view.details?.id ?? null);
  document.body.dataset.shown = view.snapshots[view.shown].seq;
}

function renderPanels() {
  const { clusters, details, snapshots, time } = view;
  const search = getElement("search").value;
  const events = view.events.filter(({ type }) => getElement("routine").checked || !/moved|resized/.test(type));
  const sortKey = getSelection().get("sort") ?? "size";
  const fillPanel = (id, inputs, renderChildren) => renderIfChanged(id, inputs, () => replaceRows(getElement(id), renderChildren()));
  const marks = clusters.find(({ id }) => id === details?.id)?.marks ?? [];
  fillPanel("clusters", [clusters, search, sortKey], () => renderClusterRows(clusters, search, sortKey));
  fillPanel("events", [events, formatTime(time).slice(0, 10)], () => renderEventRows(events, time));
  fillPanel("details", [details, marks, time], () => (details ? renderDetails(details, marks, time) : []));
  renderIfChanged("sort", sortKey, () => (getElement("sort").value = sortKey));
  showDetails(details?.id ?? null);
  getElement("live").hidden = !getSelection().has("seq");
  getElement("slider").max = snapshots.length - 1;
  if (!isPointerDown && !isRefreshQueued) getElement("slider").value = view.shown;
}

// Switches between the list and the details. The keyboard focus moves with the switch.
function showDetails(selectedId) {
  const previousId = getElement("details").dataset.id;
  const hasFocus = document.activeElement.matches("#clusters .row, #back");
  const isSelected = selectedId !== null;
  const isChanged = getElement("details").hidden === isSelected;
  getElement("clusters").hidden = getElement("list-controls").hidden = isSelected;
  getElement("details").hidden = getElement("back").hidden = !isSelected;
  getElement("details").dataset.id = selectedId;
  if (!hasFocus || !isChanged) return;
  (isSelected ? getElement("back") : document.querySelector(`#clusters [data-cluster="${previousId}"]`))?.focus();
}

async function renderPlots(selectedId) {
  const axisNames = view.map.axes.map(({ name }) => name);
  const axisSelectIds = ["x-axis", "y-axis"];
  for (const id of axisSelectIds) setOptions(id, axisNames, [...axisNames.keys()]);
  getElement("axes").hidden = axisNames.length < 3;
  getElement("crowded").hidden = !view.map.crowded;
  if (!isRefreshQueued) getElement("projected").checked = getSelection().has("axes");
  getElement("map-note").textContent = view.map.radii
    ? "a disc for each cluster; distances are not to scale"
    : "recent records, over the decaying density of older ones";
  const axes = axisNames.length < 3 ? [0, 1] : axisSelectIds.map((id) => getElement(id).selectedIndex);
  const size = [innerWidth, innerHeight, getElement("map").clientHeight];
  await renderIfChanged("map", [view.map, view.clusters, axes, selectedId, size], () =>
    drawMap(getElement("map"), view, axes, selectedId).then(bindPlotClick),
  );
  await renderIfChanged("timeline", [view.timeline, view.clusters, view.snapshots, view.shown, selectedId, size], () =>
    drawTimeline(getElement("timeline"), view, selectedId).then(bindPlotClick),
  );
}

function bindPlotClick(plot) {
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_click", ({ points: [{ customdata: id }] }) => {
    updateSelection({ cluster: id < 0 || id === view.details?.id ? null : id });
  });
}

document.addEventListener("click", ({ target }) => {
  const row = target.closest?.("[data-cluster]");
  if (row) updateSelection({ cluster: row.dataset.cluster });
  if (target.id === "back") updateSelection({ cluster: null });
  if (target.id === "live") updateSelection({ seq: null });
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && updateSelection({ cluster: null }));
addEventListener("pointerdown", ({ target }) => (isPointerDown = target.tagName !== "SELECT"), true);
for (const eventName of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(eventName, () => (isPointerDown = false), eventName !== "blur");
}
getElement("model").onchange = ({ target }) => updateSelection({ model: target.value, seq: null, cluster: null });
getElement("projected").onchange = ({ target }) => updateSelection({ axes: target.checked ? 1 : null });
getElement("slider").oninput = ({ target: { valueAsNumber: index } }) => {
  const seq = index < view.snapshots.length - 1 ? view.snapshots[index].seq : null;
  updateSelection({ seq }, !getSelection().has("seq")); // a drag adds one history entry
};
getElement("sort").onchange = ({ target }) => updateSelection({ sort: target.value });
for (const id of ["x-axis", "y-axis", "routine", "search"]) getElement(id).oninput = renderView;
for (const eventName of ["resize", "hashchange"]) addEventListener(eventName, refreshView);

setInterval(() => document.hidden || isPointerDown || refreshView(), POLL_INTERVAL_MS);
refreshView();
