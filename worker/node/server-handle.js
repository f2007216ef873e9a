// Creates the handle of a server that listens synchronously. It is a real handle of the primary's listening
// socket, so the app can send it to a child or a thread. This process does not accept from it: servers.js
// delivers the connections.
'use strict';

const { ChildProcess } = require('node:child_process');
const { chmodSync, statSync } = require('node:fs');
const net = /** @type {any} */ (require('node:net'));

const channel = require('./channel.js');
const { sendSyncRequest } = require('./sync-request.js');

const createNodeHandle = net._createServerHandle;
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;
const PIPE_TYPE_SERVER = 1;
const UV_READABLE = 1;
const UV_WRITABLE = 2;

/**
 * @typedef {object} HandleState
 * @property {Set<object>} recipients The running children that have received the socket.
 * @property {boolean} isTransferred Whether another thread owns the socket.
 * @property {() => void} onUnused Called when the last recipient exits.
 */
/** The open handles. @type {Map<any, HandleState>} */
const states = new Map();

/**
 * Tells the primary that this process no longer listens on `key`. Afterwards it can bind that address again.
 * @param {string} key
 */
function releaseListener(key) {
  channel.send({ cmd: 'NODE_CLUSTER', act: 'close', key });
  sendSyncRequest({ act: 'flush' });
}

/**
 * @param {string} path
 * @param {number} flags UV_READABLE and UV_WRITABLE.
 */
function addPermissions(path, flags) {
  try {
    chmodSync(path, statSync(path).mode | (flags & UV_READABLE ? 0o444 : 0) | (flags & UV_WRITABLE ? 0o222 : 0));
    return 0;
  } catch (error) {
    return /** @type {NodeJS.ErrnoException} */ (error).errno ?? -1;
  }
}

/**
 * @param {{key: string, fd: number, Pipe: any, sockname?: object}} reply The primary's reply to "queryServer".
 * @param {string} address The requested host or path.
 */
function createServerHandle({ key, fd, Pipe, sockname }, address) {
  // Without a descriptor the handle is an unbound pipe, and sending it fails with EBADF.
  const handle = fd >= 0 ? createNodeHandle(null, null, null, fd) : new Pipe(PIPE_TYPE_SERVER);
  const { close } = handle;
  const keepAliveTimer = setInterval(() => {}, MAX_TIMER_DELAY_MS);
  /** @type {HandleState} */
  const state = { recipients: new Set(), isTransferred: false, onUnused() {} };
  states.set(handle, state);
  handle.unref();
  // The bound address differs from `sockname` in a drill.
  if (sockname) handle.getsockname = (/** @type {object} */ out) => (Object.assign(out, sockname), 0);
  return Object.assign(handle, {
    listen: () => 0,
    ref: () => void keepAliveTimer.ref(),
    unref: () => void keepAliveTimer.unref(),
    hasRef: () => keepAliveTimer.hasRef(),
    fchmod: (/** @type {number} */ flags) => addPermissions(address, flags),
    /** @param {() => void} [onClosed] */
    close(onClosed) {
      if (!states.delete(handle)) return;
      clearInterval(keepAliveTimer);
      if (!state.isTransferred) close.call(handle, onClosed);
      state.onUnused = () => releaseListener(key);
      if (state.isTransferred || state.recipients.size > 0) channel.send({ act: 'delegated', key: Number(key) });
      else state.onUnused();
    },
  });
}

/**
 * Creates a handle that only other processes accept from, and that is closed after theirs.
 * @param {{key: string, fd: number}} reply The primary's reply to "queryServer".
 */
function createDelegatedHandle({ key, fd }) {
  const handle = createNodeHandle(null, null, null, fd);
  const { close } = handle;
  handle.close = (/** @type {unknown} */ onClosed) => {
    close.call(handle, onClosed);
    releaseListener(key);
  };
  channel.send({ act: 'delegated', key: Number(key) });
  return handle;
}

/**
 * Records that `child` receives `value`, if that is one of these handles, its server or its descriptor.
 * @param {ChildProcess} child
 * @param {any} value
 */
function recordRecipient(child, value) {
  for (const [handle, state] of states) {
    if ((value !== handle && value?._handle !== handle && value !== handle.fd) || state.recipients.has(child)) continue;
    state.recipients.add(child);
    child.once('exit', () => {
      state.recipients.delete(child);
      if (state.recipients.size === 0) state.onUnused();
    });
  }
}

/** Observes the ways in which a socket leaves this thread, since its recipients still accept after close(). */
function trackRecipients() {
  const childPrototype = /** @type {any} */ (ChildProcess.prototype);
  const { spawn } = childPrototype;
  childPrototype.spawn = function (/** @type {any} */ options) {
    const result = spawn.call(this, options);
    // spawn() has normalized `options.stdio`.
    if (this.pid) for (const { fd, handle } of options.stdio) recordRecipient(this, fd ?? handle);
    const send = this._send;
    if (!send) return result;
    this._send = (/** @type {unknown[]} */ ...sendArguments) => {
      if (sendArguments[1]) recordRecipient(this, sendArguments[1]);
      return send.apply(this, sendArguments);
    };
    return result;
  };

  const serverPrototype = net.Server.prototype;
  const symbols = Object.getOwnPropertySymbols(serverPrototype);
  const transferSymbol = symbols.find(({ description }) => description === 'messaging_transfer_symbol');
  if (!transferSymbol) return;
  const transfer = serverPrototype[transferSymbol];
  serverPrototype[transferSymbol] = function () {
    const handle = this._handle;
    const result = transfer.call(this);
    const state = states.get(handle);
    if (state) {
      state.isTransferred = true;
      handle.close();
    }
    return result;
  };
}

module.exports = { createServerHandle, createDelegatedHandle, trackRecipients };
