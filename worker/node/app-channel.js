// The app's view of the IPC channel that it shares with drover: 'message' listeners and process.disconnect().
'use strict';

const { getCallerFiles, isCalledByDependency } = require('./call-site.js');
const channel = require('./channel.js');

/** Lets a signal that is already pending reach its listeners before the event loop ends. */
const RELEASE_DELAY_MS = 10;
const NODE_IPC_MODULE = 'node:internal/child_process';
const emitter = /** @type {any} */ (process);

/** @type {WeakSet<Function>} */
const appListeners = new WeakSet();
/** @type {(() => void) | null} */
let releaseRef = null;
let isStopRequested = false;
let shouldExitOnDisconnect = false;

/** @param {boolean} shouldKeepAlive */
function setKeepAlive(shouldKeepAlive) {
  if (shouldKeepAlive && !isStopRequested && process.connected) {
    releaseRef ??= channel.acquireRef();
  } else {
    releaseRef?.();
    releaseRef = null;
  }
}

/**
 * A 'message' listener of the app keeps the process alive until the stop. That of a dependency does not, so
 * that a script which loads one still exits.
 */
function trackMessageListeners() {
  emitter.on('newListener', function onNewListener(/** @type {string} */ name, /** @type {Function} */ listener) {
    if (name !== 'message' || isCalledByDependency(onNewListener)) return;
    appListeners.add(listener);
    setKeepAlive(true);
  });
  emitter.on('removeListener', (/** @type {string} */ name) => {
    if (name === 'message') setKeepAlive(emitter.listeners(name).some((/** @type {any} */ f) => appListeners.has(f)));
  });
  channel.on('stopSent', () => {
    isStopRequested = true;
    setTimeout(() => setImmediate(setKeepAlive, false), RELEASE_DELAY_MS).unref();
  });
}

/**
 * With adopt = false a disconnected process keeps running and serving, so the channel stays open for drover.
 * @param {boolean} isClusterWorker
 * @param {(isClosedByApp: boolean) => void} onClosing
 */
function patchDisconnect(isClusterWorker, onClosing) {
  const nodeDisconnect = emitter.disconnect;
  emitter.disconnect = function disconnect() {
    // Node calls this too, when the primary closes the channel.
    const isEndOfFile = (getCallerFiles(disconnect)[0] ?? NODE_IPC_MODULE) === NODE_IPC_MODULE;
    if (isEndOfFile || isClusterWorker) onClosing(!isEndOfFile);
    if (emitter.connected && !isEndOfFile && !isClusterWorker) {
      emitter.connected = false;
      setKeepAlive(false);
      process.nextTick(() => {
        emitter.emit('disconnect');
        if (shouldExitOnDisconnect) process.exit(0);
      });
    } else if (emitter.connected || !isEndOfFile) {
      nodeDisconnect.call(this);
    }
  };
}

/**
 * @param {boolean} isClusterWorker
 * @param {(isClosedByApp: boolean) => void} onClosing Called before the channel closes.
 */
function start(isClusterWorker, onClosing) {
  trackMessageListeners();
  patchDisconnect(isClusterWorker, onClosing);
}

/** Makes a single-instance app exit as it would as a cluster worker, which `drover scale` makes it. */
function enableExitOnDisconnect() {
  shouldExitOnDisconnect = true;
}

module.exports = { start, enableExitOnDisconnect };
