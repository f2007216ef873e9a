// Reports uncaught exceptions as PM2's agent does, for subscribers of `process:exception` on PM2's bus.
'use strict';

const TEXT_LENGTH_LIMIT = 16 << 10;

/**
 * Removes unpaired surrogates, which the bridge's JSON parser rejects.
 * @param {unknown} value
 */
const toText = (value) => Buffer.from(String(value).slice(0, TEXT_LENGTH_LIMIT)).toString();

function start() {
  const send = /** @type {Function} */ (process.send);
  // A monitor, unlike an 'uncaughtException' listener, does not keep the process from exiting.
  process.on('uncaughtExceptionMonitor', (/** @type {any} */ error) => {
    try {
      const data =
        typeof error?.stack === 'string'
          ? { name: toText(error.name), message: toText(error.message), stack: toText(error.stack) }
          : { message: toText(error) };
      send.call(process, { type: 'process:exception', data }, () => {});
    } catch {
      // A getter or toString of the thrown value has thrown. That must not replace the app's exception.
    }
  });
}

module.exports = { start };
