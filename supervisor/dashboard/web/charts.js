// Time series charts on Chart.js, with events drawn as vertical markers.
import { createElement, runAfterRender } from './dom.js';
import { DAY_MS, HOUR_MS, MINUTE_MS, formatClockTime, formatDateTime, formatDay } from './format.js';

/** @import { Chart as ChartInstance, Scale, TooltipItem } from 'chart.js' */
/**
 * @typedef {{ metricName: MetricName, label: string, color: string }} Line `color` names a CSS variable
 * @typedef {{ time: number, label: string, color: string }} Marker
 * @typedef {object} ChartDefinition
 * @property {string} title
 * @property {Line[]} lines
 * @property {(value: number) => string} format
 * @property {number} minScale the lowest maximum of the y axis
 * @property {boolean} [isBytes]
 */

const MAX_TICK_COUNT = 6;
const MARKER_HIT_DISTANCE_PX = 6;
const TICK_INTERVALS_MS = [
  ...[15_000, 30_000],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE_MS),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR_MS),
  ...[1, 2, 7, 14].map((count) => count * DAY_MS),
];

/** @type {Set<ChartInstance>} */
const charts = new Set();
/** @type {WeakMap<HTMLCanvasElement, { markers: Marker[], signature: string }>} */
const canvasStates = new WeakMap();

/**
 * A canvas does not understand var() or light-dark().
 * @param {HTMLElement} canvas
 * @param {string} variableName
 */
function resolveColor(canvas, variableName) {
  canvas.style.color = `var(--${variableName})`;
  return getComputedStyle(canvas).color;
}

/** @param {ChartInstance} chart */
function drawMarkers({ ctx: context, canvas, chartArea, scales }) {
  // A new chart is drawn once before it has scales.
  if (!scales.x) return;
  context.save();
  context.setLineDash([3, 3]);
  const drawnPixels = new Set();
  for (const { time, color } of canvasStates.get(canvas)?.markers ?? []) {
    const x = Math.round(scales.x.getPixelForValue(time)) + 0.5;
    if (x < chartArea.left || x > chartArea.right + 1 || drawnPixels.has(`${x} ${color}`)) continue;
    drawnPixels.add(`${x} ${color}`);
    context.strokeStyle = context.fillStyle = color;
    context.stroke(new Path2D(`M${x} ${chartArea.top}V${chartArea.bottom}`));
    context.fill(new Path2D(`M${x - 4} ${chartArea.top - 6}h8l-4 6z`));
  }
  context.restore();
}

/**
 * Puts the ticks at round local times.
 * @param {Scale} axis
 */
function buildTimeTicks(axis) {
  const maxCount = Math.min(MAX_TICK_COUNT, Math.max(axis.chart.width / 80, 2));
  const interval = TICK_INTERVALS_MS.find((candidate) => (axis.max - axis.min) / candidate <= maxCount) ?? 30 * DAY_MS;
  const offset = new Date(axis.max).getTimezoneOffset() * MINUTE_MS;
  axis.ticks = [];
  for (let value = Math.ceil((axis.min - offset) / interval) * interval + offset; value <= axis.max; value += interval)
    axis.ticks.push({ value });
}

/**
 * Returns the points of one line, with a gap wherever samples are missing.
 * @param {Series} series
 * @param {MetricName} metricName
 */
function buildPoints({ samples, step }, metricName) {
  return samples.flatMap((sample, index) => {
    const point = { x: sample.time, y: sample[metricName] ?? NaN };
    return index > 0 && sample.time - samples[index - 1].time > 2.5 * step
      ? [{ x: sample.time - step, y: NaN }, point]
      : [point];
  });
}

/**
 * @param {ChartInstance} chart
 * @param {number} time
 */
function describeMarkersNear(chart, time) {
  const getPixel = (/** @type {number} */ value) => chart.scales.x.getPixelForValue(value);
  return (canvasStates.get(chart.canvas)?.markers ?? [])
    .filter((marker) => Math.abs(getPixel(marker.time) - getPixel(time)) <= MARKER_HIT_DISTANCE_PX)
    .slice(0, 4)
    .map((marker) => `${formatClockTime(marker.time)} ${marker.label}`);
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {ChartDefinition} definition
 * @param {Series} series
 * @param {Marker[]} markers
 */
function updateChart(canvas, { lines, format, minScale, isBytes }, series, markers) {
  const getColor = (/** @type {string} */ name) => resolveColor(canvas, name);
  const signature = [series.since, series.until, series.samples.length, markers.length, getColor('muted')].join();
  if (canvasStates.get(canvas)?.signature === signature) return;
  const colors = new Map([...new Set(markers.map(({ color }) => color))].map((name) => [name, getColor(name)]));
  canvasStates.set(canvas, {
    signature,
    markers: markers.map((marker) => ({ ...marker, color: colors.get(marker.color) ?? '' })),
  });

  const chart =
    Chart.getChart(canvas) ??
    new Chart(canvas, {
      type: 'line',
      data: { datasets: [] },
      plugins: [{ id: 'markers', beforeDatasetsDraw: drawMarkers }],
    });
  charts.add(chart);
  chart.data.datasets = lines.map(({ metricName, label, color }, index) => {
    const points = buildPoints(series, metricName);
    const hasValue = (/** @type {number} */ pointIndex) => Number.isFinite(points[pointIndex]?.y);
    return {
      label,
      data: points,
      borderColor: getColor(color),
      borderWidth: 1.75,
      borderJoinStyle: 'round',
      backgroundColor: getColor(color).replace(')', ', 0.1)'),
      fill: index === 0,
      pointBackgroundColor: getColor(color),
      // A sample without neighbors has no line segment.
      pointRadius: points.map((_, pointIndex) => (hasValue(pointIndex - 1) || hasValue(pointIndex + 1) ? 0 : 2)),
    };
  });
  const maxValue = Math.max(
    minScale,
    ...lines.flatMap(({ metricName }) => series.samples.map((sample) => sample[metricName] ?? 0)),
  );
  const ticks = { color: getColor('muted'), font: { size: 11, family: getComputedStyle(canvas).fontFamily } };
  const formatTick = (/** @type {number} */ time) =>
    series.until - series.since > 2 * DAY_MS
      ? formatDay(time)
      : formatClockTime(time).slice(0, series.until - series.since > 3 * MINUTE_MS ? -3 : undefined);
  chart.options = {
    animation: false,
    maintainAspectRatio: false,
    parsing: false,
    layout: { padding: { top: 8, right: 6 } },
    interaction: { mode: 'index', intersect: false },
    scales: {
      x: {
        type: 'linear',
        min: series.since,
        max: series.until,
        afterBuildTicks: buildTimeTicks,
        grid: { drawOnChartArea: false, color: getColor('border'), borderColor: getColor('border'), tickLength: 5 },
        ticks: { ...ticks, maxRotation: 0, callback: (value) => formatTick(Number(value)) },
      },
      y: {
        min: 0,
        suggestedMax: maxValue * 1.05,
        afterFit: (axis) => void (axis.width = 58),
        grid: { color: getColor('border'), drawBorder: false, drawTicks: false },
        ticks: {
          ...ticks,
          padding: 8,
          maxTicksLimit: isBytes ? undefined : 5,
          stepSize: isBytes ? 2 ** Math.ceil(Math.log2(maxValue / 4)) : undefined,
          callback: (value) => format(Number(value)),
        },
      },
    },
    plugins: {
      legend: { display: false },
      tooltip: {
        boxPadding: 4,
        callbacks: {
          title: (/** @type {TooltipItem<'line'>[]} */ [item]) => (item ? formatDateTime(item.parsed.x) : ''),
          label: (/** @type {TooltipItem<'line'>} */ { dataset, parsed }) => `${dataset.label}: ${format(parsed.y)}`,
          footer: (/** @type {TooltipItem<'line'>[]} */ [item]) =>
            item ? describeMarkersNear(chart, item.parsed.x) : [],
        },
      },
    },
  };
  chart.update();
}

/** Call it after each render. */
export function destroyDetachedCharts() {
  for (const chart of charts) {
    if (chart.canvas.isConnected) continue;
    chart.destroy();
    charts.delete(chart);
  }
}

/**
 * @param {string} color the name of a CSS variable
 * @param {(string | Element)[]} content
 */
export function createLegendItem(color, ...content) {
  return createElement(`span.legend-item.color-${color}`, {}, content);
}

/**
 * @param {ChartDefinition} definition
 * @param {Series} series
 * @param {Marker[]} markers
 */
export function createChartCard(definition, series, markers) {
  const { title, lines, format } = definition;
  const id = `chart-${lines[0].metricName}`;
  runAfterRender(() => {
    const canvas = document.getElementById(id);
    if (canvas instanceof HTMLCanvasElement) updateChart(canvas, definition, series, markers);
  });
  const markerCounts = [...Map.groupBy(markers.toReversed(), ({ label }) => label)].map(
    ([label, group]) => `${label}: ${group.length}`,
  );
  const description = [`Chart of ${title}`, ...markerCounts].join('. ');
  const legend = lines.map(({ metricName, label, color }) => {
    const value = series.samples.at(-1)?.[metricName];
    return createLegendItem(color, label, typeof value === 'number' ? createElement('strong', {}, format(value)) : '');
  });
  return createElement(
    'section.card.chart',
    { 'data-key': title },
    createElement('header', {}, createElement('h2', {}, title), createElement('div.legend', {}, legend)),
    createElement('div.plot', {}, createElement('canvas', { id, role: 'img', 'aria-label': description })),
  );
}
