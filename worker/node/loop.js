// Samples the event loop's lag and the thread pool's wait, and records GC pauses.
'use strict';

const { access } = require('node:fs');
const { performance, PerformanceObserver } = require('node:perf_hooks');

const { histograms, recentDelays, reportIfChanged } = require('./stats.js');

const TICK_MS = 100;
const TICKS_PER_SECOND = 1000 / TICK_MS;

const lagSamples = new Float64Array(TICKS_PER_SECOND);
let tickCount = 0;
let lastTickAt = 0;
/** The loop's idle time when the pending thread pool probe was submitted. @type {number | null} */
let probeSentAt = null;

/** The thread pool's wait is measured in loop idle time, which excludes delays caused by the loop itself. */
const getIdleTime = () => performance.nodeTiming.idleTime;

function probeThreadPool() {
  const sentAt = getIdleTime();
  probeSentAt = sentAt;
  // io_uring has no access() operation, so this call always runs in the thread pool.
  access(__filename, () => {
    probeSentAt = null;
    recentDelays.poolWaitMs = getIdleTime() - sentAt;
    histograms.poolWait.observe(recentDelays.poolWaitMs);
  });
}

function onTick() {
  const now = performance.now();
  // Timers have a resolution of 1 ms.
  const lag = Math.max(now - lastTickAt - TICK_MS - 1, 0);
  lastTickAt = now;
  lagSamples[tickCount++ % TICKS_PER_SECOND] = lag;
  recentDelays.lagMs = Math.max(...lagSamples);
  histograms.lag.observe(lag);

  if (probeSentAt !== null) recentDelays.poolWaitMs = Math.max(recentDelays.poolWaitMs, getIdleTime() - probeSentAt);
  else if (tickCount % (TICKS_PER_SECOND / 2) === 0) probeThreadPool();
  reportIfChanged();
}

function measureGcPauses() {
  try {
    const { readGcPauses } = require('./addon.js');
    histograms.gcPause.getValues = () => Float64Array.from(new BigUint64Array(readGcPauses()), Number);
  } catch {
    // This fallback costs more CPU time, but needs no permission to load addons.
    new PerformanceObserver((list) => {
      for (const { duration } of list.getEntries()) histograms.gcPause.observe(duration);
    }).observe({ type: 'gc' });
  }
}

function start() {
  // Deferred, so that loading the app's main script does not count as lag.
  setImmediate(() => {
    lastTickAt = performance.now();
    setInterval(onTick, TICK_MS).unref();
  });
  measureGcPauses();
}

module.exports = { start };
