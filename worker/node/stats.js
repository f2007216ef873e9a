// Reports struct stats (common/stats.h) to the primary: with each pong, soon after activity, and at exit.
'use strict';

const { performance } = require('node:perf_hooks');
const { getHeapStatistics } = require('node:v8');

const channel = require('./channel.js');
const Histogram = require('./histogram.js');
const requests = require('./requests.js');
const servers = require('./servers.js');
const signals = require('./signals.js');
const unanswered = require('./unanswered.js');

/** In the order of struct totals. */
const histograms = /** @type {Record<'duration' | 'lag' | 'poolWait' | 'gcPause', Histogram>} */ ({});
/** The maximum delays of about the last second. loop.js updates them. */
const recentDelays = { lagMs: 0, poolWaitMs: 0 };
let reportedActivity = 0;
let collectedAt = -Infinity;
/** A busy worker is pinged about 90 times a second. A pong within this time of a report carries no stats. */
const CACHE_TTL_MS = 80;
/** A worker's first failures are reported at once, so that a bad canary is rejected after few requests. */
const PROMPT_FAILURE_COUNT = 32;
let failureCount = 0;

/** Changes whenever a request or a connection begins or ends. */
function getActivityCounter() {
  const { requests: startedCount, completed } = requests.counts;
  return startedCount + completed + 2 * servers.counts.accepted - servers.countConnections();
}

function collectStats() {
  reportedActivity = getActivityCounter();
  collectedAt = performance.now();
  const heap = getHeapStatistics();
  const values = [
    signals.getFlags(),
    servers.countConnections(),
    recentDelays.lagMs * 1000,
    recentDelays.poolWaitMs * 1000,
    heap.used_heap_size,
    heap.heap_size_limit,
    requests.counts.requests,
    ...requests.counts.responses,
    servers.counts.accepted,
    performance.eventLoopUtilization().active * 1000,
  ];
  for (const histogram of Object.values(histograms)) values.push(...histogram.getValues());
  unanswered.scanIfDue();
  values.push(...Object.values(unanswered.counts));
  return values.map((value) => (value > 0 ? Math.round(value) : 0));
}

function reportStats() {
  channel.send({ figures: collectStats() });
}

function reportIfChanged() {
  if (getActivityCounter() !== reportedActivity) reportStats();
}

/** @param {import('./preload.js').Settings} settings */
function start({ bounds }) {
  Histogram.bounds = bounds;
  histograms.duration = new Histogram();
  histograms.lag = new Histogram();
  histograms.poolWait = new Histogram();
  histograms.gcPause = new Histogram();
  requests.start(histograms.duration, () => {
    if (++failureCount <= PROMPT_FAILURE_COUNT) reportStats();
  });
  unanswered.start();
  channel.on('ping', () => {
    channel.send({ pong: performance.now() - collectedAt < CACHE_TTL_MS ? [] : collectStats() });
  });
  process.on('exit', reportStats);
}

module.exports = { start, reportStats, reportIfChanged, histograms, recentDelays };
