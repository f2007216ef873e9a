// Stops the worker: on the primary's request, on an external signal, or when the primary is gone. Each path
// drains first and signals the app afterwards.
'use strict';

const cluster = /** @type {any} */ (require('node:cluster'));
const { constants } = require('node:os');

const appChannel = require('./app-channel.js');
const appMetrics = require('./app-metrics.js');
const channel = require('./channel.js');
const { beginDrain } = require('./drain.js');
const drainProgress = require('./drain-progress.js');
const ownCluster = require('./own-cluster.js');
const servers = require('./servers.js');
const signals = require('./signals.js');
const stats = require('./stats.js');
const stopSignal = require('./stop-signal.js');
const { warnFeatureDisabled } = require('./warn.js');

let hasJoined = false;
/** Whether the drain is over, so that a stop signal is delivered to the app at once. */
let isStopping = false;
/** @type {import('./signals.js').StopSignal | null} */
let deferredSignal = null;

/** @param {import('./signals.js').StopSignal} signal */
function onStopSignal(signal) {
  if (isStopping || deferredSignal) {
    stats.reportStats();
    signals.deliverSignal(signal);
  } else {
    // An external signal. The primary steers connections away, drains this worker, and sends it again.
    deferredSignal = signal;
    channel.send({ act: 'signalled', signal: constants.signals[signal] });
  }
}

function prepareEscalation() {
  const countServers = () => [...servers.all].filter(({ netServer }) => netServer.listening).length;
  stopSignal.prepareEscalation(countServers, signals.deliverSignal);
}

async function reportDrained() {
  await appMetrics.reportFinalMetrics();
  stats.reportStats();
  channel.send({ act: 'drained' });
}

/**
 * Drains and stops the process, enforcing `drainTimeout` and `killTimeout` in the primary's absence.
 * @param {import('./preload.js').Settings} settings
 */
function stopWithoutPrimary({ drainTimeout, killTimeout }) {
  const drainTimer = setTimeout(signalApp, drainTimeout).unref();
  function signalApp() {
    clearTimeout(drainTimer);
    if (isStopping) return;
    isStopping = true;
    prepareEscalation();
    signals.deliverSignal(deferredSignal ?? stopSignal.selectStopSignal());
    setTimeout(() => process.kill(process.pid, 'SIGKILL'), killTimeout).unref();
  }
  if (isStopping) setTimeout(() => process.kill(process.pid, 'SIGKILL'), killTimeout).unref();
  else beginDrain(false, () => ownCluster.drainWorkers(signalApp));
}

/** @param {import('./preload.js').Settings} settings */
function start(settings) {
  stopSignal.start();
  if (!settings.cluster) ownCluster.start();
  // The primary selects the stop signal, and may do so before its next ping.
  for (const event of ['newListener', 'removeListener']) {
    process.on(event, (name) => {
      if (name === 'SIGTERM' || name === 'SIGINT') process.nextTick(stats.reportStats);
    });
  }
  servers.events.once('listen', () => {
    signals.interceptStopSignals(onStopSignal);
    // The first request may block the loop, so the primary must already know that signals are intercepted.
    stats.reportStats();
  });
  channel.on('welcome', () => (hasJoined = true));
  channel.on('drain', ({ handBack, hasSuccessor = handBack }) => {
    const options = { hasSuccessor: Boolean(hasSuccessor), drainTimeoutMs: settings.drainTimeout };
    beginDrain(Boolean(handBack), () => ownCluster.drainWorkers(reportDrained), options);
    drainProgress.startSampling();
  });
  channel.on('stop', ({ isAutoSignal }) => {
    isStopping = true;
    drainProgress.stopSampling();
    if (isAutoSignal) prepareEscalation();
    // A worker that never listened is not drained, so it has not sent its final metrics.
    if (!signals.isIntercepting()) appMetrics.reportFinalMetrics();
  });

  appChannel.start(Boolean(settings.cluster), (isClosedByApp) => {
    if (isClosedByApp || cluster.worker?.exitedAfterDisconnect) {
      // The app disconnected itself. Without the IPC channel, a deferred signal would never be sent again.
      isStopping = true;
      return;
    }
    // Without this flag, node:cluster exits immediately.
    if (cluster.worker) cluster.worker.exitedAfterDisconnect = true;
    if (hasJoined || settings.inherited) process.nextTick(stopWithoutPrimary, settings);
    else warnFeatureDisabled('Port sharing, draining, process.send and metrics', 'the primary rejected this process');
  });
}

module.exports = { start };
