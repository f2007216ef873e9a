// Relays the messages of @socket.io/cluster-adapter to the app's other workers.
'use strict';

const { types } = require('node:util');
const v8 = require('node:v8');

const channel = require('./channel.js');
const { warnFeatureDisabled } = require('./warn.js');

const ADAPTER_SOURCE = '_sio_adapter';
/** NODE_LINE_LIMIT in supervisor/runtime/node/node.h, less the size of the envelope. */
const SIZE_LIMIT = (4 << 20) - 64;
/** Message types that announce an exit: in adapter 0.3, where each adapter has a uid, and in 0.2. */
const ADAPTER_CLOSE = 13;
const WORKER_EXIT = 3;
const emitter = /** @type {any} */ (process);

/** The exit message of each adapter, by worker id and adapter uid. @type {Map<number, Map<string, object>>} */
const exitMessages = new Map();

/**
 * @param {string} _key
 * @param {any} value
 */
function reviveBuffer(_key, value) {
  return value?.type === 'Buffer' && Array.isArray(value.data) ? Buffer.from(value.data) : value;
}

/**
 * Returns whether JSON would change `value`, and Node's "advanced" serialization, which the adapter requires,
 * preserves it.
 * @param {unknown} value
 */
function needsAttachment(value) {
  if (typeof value !== 'object') return typeof value === 'bigint';
  if (ArrayBuffer.isView(value)) return !Buffer.isBuffer(value);
  return types.isArrayBuffer(value) || types.isDate(value) || types.isMap(value) || types.isSet(value);
}

/**
 * Returns the JSON of `[id, message, attachments]`. The last is optional: the V8 serialization of a
 * `[path, value]` pair for each value that needs it. JSON remains the format of the rest, because it applies
 * toJSON() as Socket.IO does, and an older worker can read it.
 * @param {number} id
 * @param {object} message
 */
function encodeMessage(id, message) {
  /** @type {[string[], unknown][]} */
  const attachments = [];
  /** @type {Map<object, string[]>} */
  const paths = new Map();
  const text = JSON.stringify(message, function (key, value) {
    const getPath = () => (paths.has(this) ? [...(paths.get(this) ?? []), key] : []);
    if (needsAttachment(this[key])) {
      attachments.push([getPath(), this[key]]);
      return typeof value === 'string' ? value : null;
    }
    if (typeof value === 'object') paths.set(value, getPath());
    return value;
  });
  return `[${id},${text}${attachments.length > 0 ? `,"${v8.serialize(attachments).toString('base64')}"` : ''}]`;
}

/** @param {string} text */
function decodeMessage(text) {
  const [id, message, attachments] = JSON.parse(text, text.includes('"type":"Buffer"') ? reviveBuffer : undefined);
  for (const [path, value] of attachments ? v8.deserialize(Buffer.from(attachments, 'base64')) : []) {
    const key = path.pop();
    path.reduce((/** @type {any} */ holder, /** @type {string} */ name) => holder[name], message)[key] = value;
  }
  return [id, message];
}

/** @param {{relay: string}} envelope */
function onRelayMessage({ relay }) {
  let id, message;
  try {
    [id, message] = decodeMessage(Buffer.from(relay, 'base64').toString());
  } catch {
    return; // A malformed message from another worker must not crash this one.
  }
  if (message?.source !== ADAPTER_SOURCE) return;
  const { uid, nsp } = message;
  const adapters = exitMessages.get(id) ?? new Map();
  exitMessages.set(id, adapters);
  if (uid && message.type === ADAPTER_CLOSE) {
    adapters.delete(uid);
  } else if (!adapters.has(uid)) {
    adapters.set(uid, uid ? { type: ADAPTER_CLOSE, uid, nsp } : { type: WORKER_EXIT, data: id });
  }
  emitter.emit('message', message);
}

/**
 * Emits the exit messages of worker `id`. Otherwise fetchSockets() and similar calls wait for its response
 * until they time out.
 * @param {{id: number}} worker
 */
function onWorkerExit({ id }) {
  for (const exitMessage of exitMessages.get(id)?.values() ?? []) {
    emitter.emit('message', { source: ADAPTER_SOURCE, ...exitMessage });
  }
  exitMessages.delete(id);
}

/** @param {import('./preload.js').Settings} settings */
function start({ id }) {
  const send = emitter._send;
  /**
   * @param {any} message
   * @param {unknown} handle
   * @param {unknown} options
   * @param {(error: Error | null) => void} [onSent]
   */
  emitter._send = function (message, handle, options, onSent) {
    if (message?.source !== ADAPTER_SOURCE) return send.call(this, message, handle, options, onSent);
    const relay = Buffer.from(encodeMessage(id, message)).toString('base64');
    if (relay.length <= SIZE_LIMIT) {
      channel.send({ relay }, undefined, onSent);
    } else {
      const error = new Error('it exceeds 3 MiB');
      warnFeatureDisabled("A Socket.IO message for the app's other workers", error);
      if (onSent) process.nextTick(onSent, error);
    }
    return true;
  };
  channel.on('relay', onRelayMessage);
  channel.on('gone', onWorkerExit);
}

module.exports = { start };
