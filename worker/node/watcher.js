// Starts the addon's watcher thread, which captures the stack of a blocked loop, and records CPU profiles and
// heap snapshots for it. These functions may interrupt the app's code anywhere, so they use no timer or promise.
'use strict';

const { warnFeatureDisabled } = require('./warn.js');

/**
 * It opens no port, and is connected only while a profile is recorded.
 * @type {import('node:inspector').Session}
 */
let session;

/**
 * Returns the result of `method`. A session on the main thread responds before post() returns.
 * @param {string} method
 * @returns {any}
 */
function callInspector(method) {
  let error, result;
  session.post(method, (/** @type {unknown[]} */ ...callbackArguments) => ([error, result] = callbackArguments));
  if (error) throw error;
  return result;
}

function startProfile() {
  session = new (require('node:inspector').Session)();
  session.connect();
  callInspector('Profiler.enable');
  callInspector('Profiler.start');
  // V8 attributes an already optimized loop to its caller. Toggling precise coverage forces recompilation.
  callInspector('Profiler.startPreciseCoverage');
  callInspector('Profiler.stopPreciseCoverage');
  return '';
}

function stopProfile() {
  const { profile } = callInspector('Profiler.stop');
  session.disconnect();
  return JSON.stringify(profile);
}

/** @param {number} fd */
function writeHeapSnapshot(fd) {
  try {
    return require('node:v8').writeHeapSnapshot(`/proc/self/fd/${fd}`);
  } catch (error) {
    return warnFeatureDisabled('Heap snapshots', error);
  }
}

/** @param {() => string} action */
const withErrorHandling = (action) => () => {
  try {
    return action();
  } catch (error) {
    session?.disconnect();
    return warnFeatureDisabled('Profiles', error);
  }
};

/** @param {import('./preload.js').Settings} settings */
function start({ door: joinSocketPath }) {
  const { startWatcher } = require('./addon.js');
  const [onStart, onStop] = [startProfile, stopProfile].map(withErrorHandling);
  startWatcher(joinSocketPath, `${__dirname}/`, onStart, onStop, writeHeapSnapshot);
}

module.exports = { start };
