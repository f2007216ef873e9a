// Sends and receives drover's messages on Node's cluster IPC channel. Node hides a message whose "cmd" begins
// with NODE_ from the app's 'message' listeners. supervisor/runtime/node/node_messages.c is the other end.
'use strict';

const { writeSync } = require('node:fs');

const cmd = 'NODE_DROVER';
/** Far below the size of a socket's send buffer, so that such writes are never partial. */
const EARLY_WRITE_LIMIT = 32768;
const internals = /** @type {any} */ (process);

/** @typedef {(message: any, handle: any) => void} Handler */
/** @type {Map<string, Handler>} */
const handlers = new Map();
/** @type {Function} */
let nodeSend;
let refCount = 0;
/** How many more bytes may bypass libuv's write queue; see setConnecting. */
let earlyWriteQuota = 0;
/** Whether the handle that Node is about to acknowledge arrived in a drover message. */
let isDroverHandle = false;

/**
 * Registers `handler` for messages whose "act" field is `act`. If the process is out of descriptors, a
 * message that was sent with a handle arrives without one.
 * @param {string} act
 * @param {Handler} handler
 */
function on(act, handler) {
  handlers.set(act, handler);
}

/** @type {Handler} */
function dispatchMessage(message, handle) {
  if (message.cmd === 'NODE_HANDLE') {
    isDroverHandle = message.msg?.cmd === cmd;
    if (isDroverHandle && !handle) dispatchMessage(message.msg, undefined);
  } else if (message.cmd === cmd) {
    handlers.get(message.act ?? 'relay')?.(message, handle);
  }
}

/**
 * The kernel completes a join at once, but libuv queues every write until the event loop has run. Until then
 * messages are written directly, since a synchronous request (sync-request.js) must not overtake them.
 * @param {boolean} isConnecting
 */
function setConnecting(isConnecting) {
  earlyWriteQuota = isConnecting ? EARLY_WRITE_LIMIT : 0;
}

/**
 * Returns whether the message was written.
 * @param {object} fields
 */
function writeEarly(fields) {
  const line = Buffer.from(`${JSON.stringify({ cmd, ...fields })}\n`);
  earlyWriteQuota -= line.length;
  try {
    return earlyWriteQuota >= 0 && writeSync(internals.channel.fd, line) > 0;
  } catch {
    // Node's own write then reports that the primary has rejected this process.
    return false;
  }
}

/**
 * The primary recognizes frequent messages by their first key, so the order of `fields` matters.
 * @param {object} fields
 * @param {unknown} [handle]
 * @param {(error: Error | null) => void} [onSent]
 */
function send(fields, handle, onSent) {
  // In fork mode the channel outlives process.connected; see app-channel.js.
  if (!internals.channel) {
    if (onSent) process.nextTick(onSent, new Error('the IPC channel to the primary is closed'));
    return;
  }
  if (earlyWriteQuota > 0 && !handle && !onSent && writeEarly(fields)) return;
  // After it sends a handle, Node queues all messages until the handle is acknowledged. drover's messages
  // bypass that queue and do not start one.
  const pendingMessages = internals._handleQueue;
  internals._handleQueue = null;
  nodeSend.call(process, { cmd, ...fields }, handle, { swallowErrors: !onSent }, onSent);
  internals._handleQueue = pendingMessages;
}

/** Keeps the event loop alive while a reply is pending. Returns a function that releases the reference. */
function acquireRef() {
  if (refCount++ === 0) internals.channel?.ref();
  return () => {
    if (--refCount === 0) internals.channel?.unref();
  };
}

function open() {
  nodeSend = internals._send;
  if (typeof nodeSend !== 'function') throw new Error('process._send is missing');
  // Node acknowledges each handle with a separate write. servers.js acknowledges a whole batch in one.
  internals._send = function (/** @type {any} */ message, /** @type {unknown[]} */ ...rest) {
    if (isDroverHandle && (message?.cmd === 'NODE_HANDLE_ACK' || message?.cmd === 'NODE_HANDLE_NACK')) return true;
    return nodeSend.call(this, message, ...rest);
  };
  internals.prependListener('internalMessage', dispatchMessage);
}

/** Announces the preload to the primary. Call it after all message handlers are registered. */
function sendHello() {
  // The IPC channel must not keep the event loop alive: a script that has finished has to exit.
  internals.channel.unref();
  send({ act: 'hello', version: process.versions.node });
}

module.exports = { open, setConnecting, sendHello, on, send, acquireRef };
