// Sends a request to the primary and blocks until the reply, for Node APIs that bind a socket synchronously.
// Only the event loop can read the IPC channel, so each request has its own connection to the join socket.
'use strict';

const { readSync, writeSync } = require('node:fs');
const { Socket } = require('node:net');
const { errno } = require('node:os').constants;

const MAX_REPLY_SIZE = 4096;
/** Saved before the app can instrument it. */
const { connect } = /** @type {any} */ (Socket.prototype);
let joinSocketPath = '';

/** Whether the addon loads. watcher.js logs the reason if it does not. */
function canReceiveDescriptor() {
  try {
    return Boolean(require('./addon.js').peekDescriptor);
  } catch {
    return false;
  }
}

/** @param {number} socketFd */
function readReply(socketFd) {
  const buffer = Buffer.alloc(MAX_REPLY_SIZE);
  for (let size = 0; ; ) {
    try {
      const readSize = readSync(socketFd, buffer, size, buffer.length - size, null);
      size += readSize;
      if (readSize === 0 || buffer.includes('\n')) return JSON.parse(buffer.toString('utf8', 0, size));
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== 'EINTR') throw error;
    }
  }
}

/**
 * Returns the reply to the cluster message `fields`, with its descriptor or -1 as `fd`, and Node's internal
 * class `Pipe`. The primary first handles what this process has sent on the IPC channel. If it is unreachable,
 * `errno` is -EBUSY.
 * @param {object} fields
 * @returns {any}
 */
function sendSyncRequest(fields) {
  const socket = /** @type {any} */ (new Socket().on('error', () => {}));
  try {
    connect.call(socket, joinSocketPath);
    const socketFd = socket._handle.fd;
    socket._handle.setBlocking(true);
    writeSync(socketFd, `${JSON.stringify({ cmd: 'NODE_CLUSTER', synchronous: true, ...fields })}\n`);
    const fd = canReceiveDescriptor() ? require('./addon.js').peekDescriptor(socketFd) : -1;
    return { ...readReply(socketFd), fd, Pipe: socket._handle.constructor };
  } catch {
    return { errno: -errno.EBUSY, fd: -1 };
  } finally {
    socket.destroy();
  }
}

/** @param {import('./preload.js').Settings} settings */
function start(settings) {
  joinSocketPath = settings.door;
}

module.exports = { start, canReceiveDescriptor, sendSyncRequest };
