// Implements stop_signal = auto. Dependencies add listeners for SIGTERM and SIGINT too, so the existence of
// a listener does not show that the app handles the signal, or that the process will exit.
'use strict';

const { isCalledByDependency } = require('./call-site.js');

/** @typedef {import('./signals.js').StopSignal} StopSignal */

/** In increasing order of priority. */
const Rank = { FALLBACK: 0, DEPENDENCY: 1, APP: 2 };
/** How long the process must have no new activity after its SIGTERM listeners, to count as finished. */
const QUIET_PERIOD_MS = 500;
const POLL_INTERVAL_MS = 50;
const emitter = /** @type {any} */ (process);

/** @type {WeakMap<Function, number>} */
const ranks = new WeakMap();

/** @param {Function} listener */
function getRank(listener) {
  // signal-exit and similar libraries count the listeners, and act only if there is no other.
  if (/\.(listeners|listenerCount)\(/.test(String(listener))) return Rank.FALLBACK;
  return ranks.get(listener) ?? Rank.APP;
}

/** @param {StopSignal} signal */
const getHighestRank = (signal) => Math.max(-1, ...emitter.listeners(signal).map(getRank));

/**
 * @param {StopSignal} signal
 * @returns {Function[]}
 */
const getHandlers = (signal) =>
  emitter.listeners(signal).filter((/** @type {Function} */ listener) => getRank(listener) > Rank.FALLBACK);

/** @returns {StopSignal} */
const selectStopSignal = () => (getHighestRank('SIGINT') > getHighestRank('SIGTERM') ? 'SIGINT' : 'SIGTERM');

/**
 * Two listeners with the same result do the same, as `() => stop('SIGINT')` and `() => stop('SIGTERM')` do.
 * @param {Function} listener
 */
const getNormalizedSource = (listener) => String(listener).replace(/SIGINT|SIGTERM/g, '');

/**
 * Calls `callback` when the SIGTERM listeners have run, their promises have settled, and no timer, socket or
 * request has been added for QUIET_PERIOD_MS.
 * @param {() => void} callback
 */
function waitForSigtermListeners(callback) {
  const countResources = () => emitter.getActiveResourcesInfo().length;
  const listeners = emitter.rawListeners('SIGTERM');
  let pendingCount = listeners.length;
  let baselineCount = -1;
  let quietMs = 0;
  const onSettled = () => pendingCount--;
  for (const listener of listeners.reverse()) {
    const wrapper = (/** @type {unknown[]} */ ...listenerArguments) => {
      if (baselineCount < 0) baselineCount = countResources();
      // A rejection stays unhandled.
      void Promise.resolve(listener.apply(emitter, listenerArguments)).finally(onSettled);
    };
    // With this property, removeListener(listener) also finds the wrapper.
    wrapper.listener = listener;
    emitter.prependListener('SIGTERM', wrapper);
    emitter.removeListener('SIGTERM', listener);
  }
  const timer = setInterval(() => {
    quietMs = pendingCount > 0 || countResources() > baselineCount ? 0 : quietMs + POLL_INTERVAL_MS;
    if (quietMs < QUIET_PERIOD_MS) return;
    clearInterval(timer);
    callback();
  }, POLL_INTERVAL_MS).unref();
}

/**
 * Call it before SIGTERM is delivered. Some listeners, such as OpenTelemetry's, flush data and leave the
 * process running. The app's SIGINT handler then runs or, if the app has no handler, the default action.
 * @param {() => number} countServers Returns the number of listening servers.
 * @param {(signal: StopSignal) => void} deliverSignal
 */
function prepareEscalation(countServers, deliverSignal) {
  const termHandlers = getHandlers('SIGTERM');
  if (termHandlers.length === 0 || selectStopSignal() !== 'SIGTERM') return;
  const intHandlers = getHandlers('SIGINT');
  const termSources = termHandlers.map(getNormalizedSource);
  const serverCount = countServers();
  // Without a server that stays open, nothing shows that the app has not begun to stop: it may finish a job.
  const hasSeparateHandler =
    serverCount > 0 && intHandlers.every((handler) => !termSources.includes(getNormalizedSource(handler)));
  if (intHandlers.length > 0 ? !hasSeparateHandler : getHighestRank('SIGTERM') === Rank.APP) return;

  const fallbacks = emitter.listeners('SIGTERM').filter((/** @type {any} */ item) => !termHandlers.includes(item));
  waitForSigtermListeners(() => {
    if (countServers() < serverCount) return;
    if (intHandlers.length > 0) return deliverSignal('SIGINT');
    for (const listener of emitter.listeners('SIGTERM')) {
      if (!fallbacks.includes(listener)) emitter.removeListener('SIGTERM', listener);
    }
    return deliverSignal('SIGTERM');
  });
}

function start() {
  emitter.on('newListener', function rankListener(/** @type {string} */ name, /** @type {Function} */ listener) {
    if ((name === 'SIGTERM' || name === 'SIGINT') && !ranks.has(listener)) {
      ranks.set(listener, isCalledByDependency(rankListener) ? Rank.DEPENDENCY : Rank.APP);
    }
  });
  // These come from a module that an option file preloads.
  for (const listener of [...emitter.listeners('SIGTERM'), ...emitter.listeners('SIGINT')]) {
    ranks.set(listener, Rank.DEPENDENCY);
  }
}

module.exports = { start, selectStopSignal, prepareEscalation };
