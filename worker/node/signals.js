// Intercepts SIGTERM and SIGINT before the app, without adding a listener: libraries such as signal-exit
// count the listeners to decide whether the signal should terminate the process.
'use strict';

const { constants } = require('node:os');

const { selectStopSignal } = require('./stop-signal.js');

/** @typedef {'SIGTERM' | 'SIGINT'} StopSignal */

/** The SIGNAL_* flags of supervisor/runtime/node/node.h. */
const FLAGS = { SIGTERM: 1, SIGINT: 2, intercepted: 4, prefersSigint: 8 };
const emitter = /** @type {any} */ (process);
const noop = () => {};
let isIntercepting = false;

/**
 * Routes `signal` to `onSignal`. Node starts to watch a signal when its first listener is added, and binds
 * the process.emit of that moment.
 * @param {StopSignal} signal
 * @param {(signal: StopSignal) => void} onSignal
 */
function interceptSignal(signal, onSignal) {
  const listeners = emitter.rawListeners(signal);
  emitter.removeAllListeners(signal);
  const { emit } = emitter;
  emitter.emit = () => onSignal(signal);
  try {
    emit.call(emitter, 'newListener', signal, noop);
  } finally {
    emitter.emit = emit;
  }
  for (const listener of listeners) emitter.on(signal, listener);
}

/** @param {(signal: StopSignal) => void} onSignal */
function interceptStopSignals(onSignal) {
  isIntercepting = true;
  interceptSignal('SIGTERM', onSignal);
  interceptSignal('SIGINT', onSignal);
}

/**
 * Calls the app's listeners for `signal` or, if there are none, performs its default action.
 * @param {StopSignal} signal
 */
function deliverSignal(signal) {
  if (emitter.emit(signal, signal, constants.signals[signal])) return;
  emitter.emit('removeListener', signal, noop);
  process.kill(process.pid, signal);
}

/** @param {StopSignal} signal */
const hasListener = (signal) => process.listenerCount(signal) > 0;

function getFlags() {
  return (
    (hasListener('SIGTERM') ? FLAGS.SIGTERM : 0) |
    (hasListener('SIGINT') ? FLAGS.SIGINT : 0) |
    (isIntercepting ? FLAGS.intercepted : 0) |
    (selectStopSignal() === 'SIGINT' ? FLAGS.prefersSigint : 0)
  );
}

module.exports = {
  interceptStopSignals,
  deliverSignal,
  getFlags,
  isIntercepting: () => isIntercepting,
};
