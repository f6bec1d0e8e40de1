// The map and the timeline. Dots and bands are drawn as a few long SVG paths, because one element
// for each of several thousand points takes several times as long to draw.

import { escapeHtml, formatCount, formatNumber, formatShortTime, getColor } from "./format.js";

const MAX_MAP_LABELS = { projection: 40, lattice: 160 };
const MAX_KEYWORD_LABELS = 60; // with more discs, a keyword is wider than its disc
const MAX_MARK_LABELS = 4;
const MIN_LABEL_DISTANCE_PX = 27;
const SLIDER_INSET_PX = 40; // aligns the slider's stops with the snapshot columns
const PLOT_CONFIG = { displayModeBar: false, doubleClick: "reset" };
const AXIS_STYLE = { gridcolor: "#18243a", zeroline: false };

const buildLayout = (target, overrides) => ({
  paper_bgcolor: "rgba(0,0,0,0)",
  plot_bgcolor: "rgba(0,0,0,0)",
  font: { color: "#8b9cb6", size: 11, family: getComputedStyle(document.body).fontFamily },
  hoverlabel: { bgcolor: "#182740", bordercolor: "#33466a", font: { color: "#dfe8f5" } },
  hovermode: "closest",
  showlegend: false,
  width: target.clientWidth,
  height: target.clientHeight,
  ...overrides,
});

const isDimmed = (id, selectedId) => selectedId !== null && id !== selectedId;
const isLatticeMap = (view) => Boolean(view.map.radii);
const addAlpha = (hexColor, opacity) => hexColor + Math.round(opacity * 255).toString(16).padStart(2, "0");
const buildShape = (path, style) => ({ type: "path", layer: "between", path, ...style });

// Plotly leaves the surplus shapes of the "between" layer in the document when their count falls.
async function drawPlot(target, traces, layout, config) {
  const plot = await Plotly.react(target, traces, layout, config);
  for (const shape of plot.querySelectorAll(".shapelayer > [data-index]")) {
    if (Number(shape.dataset.index) >= layout.shapes.length) shape.remove();
  }
  return plot;
}

// With one field there is no second axis, so y is a deterministic jitter of width `jitterWidth`.
function getCoordinates({ values, ids }, [xAxis, yAxis], jitterWidth) {
  const computeJitter = () => ids.map((_, row) => jitterWidth * (((row * 0.618034) % 1) - 0.5));
  return { x: values[xAxis], y: values[yAxis] ?? computeJitter() };
}

// A dot is a zero-length stroke with round caps. `getStyle(id, row)` returns [color, width, opacity].
function buildDots(layer, axes, getStyle) {
  const { x, y } = getCoordinates(layer, axes, 1);
  const rowsByStyle = Map.groupBy(layer.ids.keys(), (row) => JSON.stringify(getStyle(layer.ids[row], row)));
  return [...rowsByStyle].map(([style, rows]) => {
    const [color, width, opacity] = JSON.parse(style);
    const path = rows.map((row) => `M${x[row]},${y[row]}Z`).join("");
    return buildShape(path, { line: { color: addAlpha(color, opacity), width } });
  });
}

// On a lattice map each cluster is a disc, drawn as two cubic Bézier arcs.
function buildDiscs({ centres: { ids, values: [xs, ys] }, radii }, getFillColor) {
  return [...Map.groupBy(ids.keys(), (row) => getFillColor(ids[row]))].map(([fillcolor, rows]) => {
    const outlines = rows.map((row) => {
      const [x, y, radius] = [xs[row], ys[row], radii[row]];
      const formatArc = (dx, dy) => `C${x - dx},${y + dy} ${x + dx},${y + dy} ${x + dx},${y}`;
      return `M${x - radius},${y}${formatArc(radius, (4 * radius) / 3)}${formatArc(-radius, (-4 * radius) / 3)}Z`;
    });
    return buildShape(outlines.join(""), { fillcolor, line: { width: 0 } });
  });
}

// Returns the rows of the largest clusters whose labels do not overlap at the initial zoom.
// The selected cluster has priority.
function selectLabeledRows(target, view, axes, selectedId) {
  const { ids } = view.map.centres;
  const { x, y } = getCoordinates(view.map.centres, axes, 0);
  const [xScale, yScale] = [target.clientWidth, target.clientHeight].map((pixels, dimension) => {
    const [low, high] = view.map.axes[axes[dimension]]?.range ?? [-1, 1];
    return pixels / (high - low);
  });
  const areSeparated = (a, b) => Math.hypot((x[a] - x[b]) * xScale, (y[a] - y[b]) * yScale) > MIN_LABEL_DISTANCE_PX;
  const rows = [];
  for (const id of [selectedId, ...view.clusters.map((cluster) => cluster.id)]) {
    const row = ids.indexOf(id);
    if (row >= 0 && rows.every((other) => areSeparated(row, other))) rows.push(row);
    if (rows.length === MAX_MAP_LABELS[isLatticeMap(view) ? "lattice" : "projection"]) break;
  }
  return rows;
}

function formatHoverText({ id, size, gist: summary, keywords, marks }) {
  const heading = [`<b>Cluster ${id}</b>`, formatCount(size, "record"), ...marks].join(", ");
  return [heading, ...[keywords.join(", "), summary].filter(Boolean).map(escapeHtml)].join("<br>");
}

// Returns the labels, and invisible hover and click targets for the dots of live clusters.
function buildMapTraces(view, axes, selectedId, labeledRows) {
  const { centres: centers, points, cells } = view.map;
  const clusterById = new Map(view.clusters.map((cluster) => [cluster.id, cluster]));
  const hoverTextById = new Map(view.clusters.map((cluster) => [cluster.id, formatHoverText(cluster)]));
  const buildTrace = (layer, rows, getStyle) => {
    const { x, y } = getCoordinates(layer, axes, layer === centers ? 0 : 1);
    const ids = rows.map((row) => layer.ids[row]);
    const hover = { customdata: ids, hoverinfo: "text", hovertext: ids.map((id) => hoverTextById.get(id)) };
    return { x: rows.map((row) => x[row]), y: rows.map((row) => y[row]), ...hover, ...getStyle(ids) };
  };
  const hasKeywordLabels = isLatticeMap(view) && centers.ids.length <= MAX_KEYWORD_LABELS;
  const formatLabel = (id) => [id, ...clusterById.get(id).keywords.slice(0, hasKeywordLabels ? 1 : 0).map(escapeHtml)].join("<br>");
  const getLabelStyle = (traceIds) => ({
    mode: isLatticeMap(view) ? "text" : "markers+text",
    text: traceIds.map(formatLabel),
    textfont: { color: traceIds.map((id) => (isDimmed(id, selectedId) ? "#8b9cb6" : "#ffffff")), size: 11 },
    marker: {
      size: traceIds.map((id) => 15 + 3.5 * String(id).length),
      color: "rgba(10,17,29,0.8)",
      opacity: traceIds.map((id) => (isDimmed(id, selectedId) ? 0.45 : 1)),
      line: { width: 1.5, color: traceIds.map(getColor) },
    },
  });
  const findLiveRows = ({ ids }) => [...ids.keys()].filter((row) => clusterById.has(ids[row]));
  const targets = [cells, points, centers].map((layer) => buildTrace(layer, findLiveRows(layer), () => ({ mode: "none" })));
  return [...targets, buildTrace(centers, labeledRows, getLabelStyle)];
}

function buildMapShapes(view, axes, selectedId) {
  const { points, cells, centres: centers, weights } = view.map;
  const meanWeight = weights.reduce((sum, weight) => sum + weight, 0) / weights.length;
  const getOpacity = (id, normal, dimmed) => (isDimmed(id, selectedId) ? dimmed : normal);
  const isLattice = isLatticeMap(view);
  return [
    ...(isLattice
      ? buildDiscs(view.map, (id) => addAlpha(getColor(id), getOpacity(id, 0.3, 0.1)))
      : buildDots(centers, axes, (id) => [getColor(id), 7, getOpacity(id, 1, 0.25)])),
    ...buildDots(cells, axes, (id, row) => [getColor(id), weights[row] > meanWeight ? 16 : 8, getOpacity(id, 0.13, 0.06)]),
    ...buildDots(points, axes, (id) => [getColor(id), isLattice ? 3 : 4, getOpacity(id, 0.9, 0.25)]),
  ];
}

export function drawMap(target, view, axes, selectedId) {
  const isLattice = isLatticeMap(view);
  const [xaxis, yaxis] = axes.map((index) => {
    const axis = view.map.axes[index];
    if (!axis) return { visible: false, range: [-1, 1] };
    if (isLattice) return { visible: false, range: [axis.range[0] - 0.3, axis.range[1] + 0.3] };
    const title = { text: escapeHtml(axis.name), standoff: 6 };
    return { ...AXIS_STYLE, type: "linear", automargin: true, title, ticksuffix: axis.unit ?? "", range: [...axis.range] };
  });
  if (isLattice) yaxis.scaleanchor = "x";
  if (view.map.aspect && String(axes) === "0,1") Object.assign(yaxis, { scaleanchor: "x", scaleratio: view.map.aspect });
  const layout = buildLayout(target, {
    xaxis,
    yaxis,
    shapes: buildMapShapes(view, axes, selectedId),
    margin: isLattice ? { l: 8, r: 8, t: 0, b: 8 } : { l: 58, r: 14, t: 0, b: 40 },
    uirevision: `${view.model} ${axes} ${isLattice}`, // the zoom is kept until this value changes
    dragmode: "pan",
  });
  const traces = buildMapTraces(view, axes, selectedId, selectLabeledRows(target, view, axes, selectedId));
  return drawPlot(target, traces, layout, { ...PLOT_CONFIG, scrollZoom: true });
}

// One edge of a band as SVG curves. `yIndex` is 1 for the bottom edge and 2 for the top edge.
function formatBandEdge(path, yIndex) {
  const curves = path.slice(1).map((end, index) => {
    const middle = (path[index][0] + end[0]) / 2;
    return `C${middle},${path[index][yIndex]} ${middle},${end[yIndex]} ${end[0]},${end[yIndex]}`;
  });
  return `${path[0][0]},${path[0][yIndex]}${curves.join("")}`;
}

function buildBandShape({ id, path }, selectedId) {
  const visiblePath = path.length > 1 ? path : [[path[0][0] - 0.3, ...path[0].slice(1)], path[0]];
  return buildShape(`M${formatBandEdge(visiblePath, 1)}L${formatBandEdge(visiblePath.toReversed(), 2)}Z`, {
    fillcolor: addAlpha(getColor(id), isDimmed(id, selectedId) ? 0.2 : id < 0 ? 0.4 : 0.85),
    line: { width: 0 },
  });
}

// Returns two traces: invisible hover and click targets along each band, and labels for thick bands.
function buildBandTraces(bands, selectedId) {
  const midpointsByBand = bands.map(({ id, stops }) =>
    stops.map(([x, bottom, top]) => ({ id, x, y: (bottom + top) / 2, thickness: top - bottom })),
  );
  const splitCoordinates = (points) => ({ x: points.map(({ x }) => x), y: points.map(({ y }) => y) });
  const findThickest = (points) => points.slice(1, -1).sort((a, b) => b.thickness - a.thickness).slice(0, 1);
  const midpoints = midpointsByBand.flat();
  const labelPoints = midpointsByBand.flatMap(findThickest).filter(({ thickness }) => thickness > 0.11);
  const labelColors = labelPoints.map(({ id }) => (isDimmed(id, selectedId) || id < 0 ? "#aab8cd" : "#0a111d"));
  const targetTrace = {
    ...splitCoordinates(midpoints),
    mode: "none",
    customdata: midpoints.map(({ id }) => id),
    hoverinfo: "text",
    hovertext: midpoints.map(({ id }) => (id < 0 ? "Smaller clusters" : `Cluster ${id}`)),
  };
  const labelTrace = {
    ...splitCoordinates(labelPoints),
    mode: "text",
    text: labelPoints.map(({ id }) => (id < 0 ? "others" : String(id))),
    textfont: { color: labelColors, size: 11, weight: "bold" },
    hoverinfo: "skip",
  };
  return [targetTrace, labelTrace];
}

// Labels the band of each novel or surging cluster at its newest end, however thin the band is.
function buildMarkAnnotations({ timeline, clusters }) {
  const marked = clusters.filter(({ marks }) => marks.length).sort((a, b) => b.gain - a.gain);
  return marked.slice(0, MAX_MARK_LABELS).flatMap(({ id, marks }, rank) => {
    const stop = timeline.find((band) => band.id === id)?.stops.at(-1);
    if (!stop) return [];
    const [x, bottom, top] = stop;
    const style = { bgcolor: "#0a111d", bordercolor: getColor(id), arrowcolor: getColor(id), font: { color: "#dfe8f5" } };
    const offset = { ax: -70 - 95 * rank, ay: top > 0 ? 14 : -14, arrowwidth: 1, arrowhead: 0 };
    return [{ x, y: (bottom + top) / 2, text: `${id} ${marks.join(", ")}`, ...style, ...offset }];
  });
}

export function drawTimeline(target, view, selectedId) {
  const { snapshots, shown: shownIndex, timeline } = view;
  const lastIndex = snapshots.length - 1;
  const tickStride = Math.ceil((snapshots.length * 95) / target.clientWidth);
  const tickvals = [...snapshots.keys()].filter((index) => (lastIndex - index) % tickStride === 0);
  const ticktext = tickvals.map((index) => {
    const { time, seq } = snapshots[index];
    return time === null ? `#${formatNumber(seq)}` : formatShortTime(time, snapshots[lastIndex].time);
  });
  const height = Math.max(0.5, ...timeline.map(({ stops }) => Math.max(...stops.map(([, , top]) => top))));
  const cursor = buildShape(`M${shownIndex},-1L${shownIndex},1`, { line: { color: "#dfe8f5", width: 2 } });
  const range = [lastIndex ? 0 : -1, lastIndex];
  const layout = buildLayout(target, {
    xaxis: { ...AXIS_STYLE, type: "linear", range, tickvals, ticktext, tickangle: 0, fixedrange: true },
    yaxis: { visible: false, fixedrange: true, range: [-height * 1.06, height * 1.06] },
    margin: { l: SLIDER_INSET_PX, r: SLIDER_INSET_PX, t: 0, b: 22 },
    hoverdistance: 60,
    annotations: buildMarkAnnotations(view),
    shapes: [...timeline.map((band) => buildBandShape(band, selectedId)), cursor],
  });
  return drawPlot(target, buildBandTraces(timeline, selectedId), layout, PLOT_CONFIG);
}
