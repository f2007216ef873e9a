// Some programs, such as npm's serve, connect to their port before they listen, and choose another if that
// succeeds. The primary holds the port between workers, so this module refuses such a connection, as the
// kernel would without drover.
'use strict';

const { Server, Socket } = require('node:net');
const os = require('node:os');
const { resolve } = require('node:path');

const { sendSyncRequest } = require('./sync-request.js');

/** A program with several servers probes each address at about the same time. */
const EXPIRY_AFTER_LISTEN_MS = 1000;

/**
 * Returns the address in the arguments of connect() or listen(). `key` is its port or absolute path.
 * @param {any[]} callArguments
 * @returns {{key?: number | string, host?: string}}
 */
function parseAddress(callArguments) {
  // net.connect() passes its normalized arguments as one array.
  const [first, second] = Array.isArray(callArguments[0]) ? callArguments[0] : callArguments;
  const isPath = typeof first === 'string' && Number.isNaN(Number(first));
  const options = typeof first === 'object' ? (first ?? {}) : isPath ? { path: first } : { port: first, host: second };
  if (typeof options.path === 'string') return { key: resolve(options.path) };
  return { key: Number(options.port), host: typeof options.host === 'string' ? options.host : undefined };
}

/** @param {string | undefined} host */
function isLocalHost(host) {
  return (
    !host ||
    /^(localhost|0\.0\.0\.0|::1?|(::ffff:)?127(\.\d+){3})$/.test(host) ||
    host === os.hostname() ||
    Object.values(os.networkInterfaces()).some((entries) => entries?.some(({ address }) => address === host))
  );
}

/**
 * @param {number | string} key
 * @param {string} host
 */
function createRefusalError(key, host = '127.0.0.1') {
  const target = typeof key === 'string' ? { address: key } : { address: host, port: key };
  return Object.assign(new Error(`connect ECONNREFUSED ${Object.values(target).join(':')}`), {
    errno: -os.constants.errno.ECONNREFUSED,
    code: 'ECONNREFUSED',
    syscall: 'connect',
    ...target,
  });
}

/**
 * Fails the connection of `socket` with the error that `getError` returns, if any, once it is established.
 * @param {any} socket
 * @param {() => Error | undefined} getError
 */
function vetoOnConnect(socket, getError) {
  /** @type {Error | undefined} */
  let error;
  function emit(/** @type {string} */ event, /** @type {unknown[]} */ ...eventArguments) {
    if (event === 'connect' && (error = getError())) socket.destroy(error);
    if (event === 'ready' || event === 'close') delete socket.emit;
    if (error && (event === 'connect' || event === 'ready')) return false;
    return Object.getPrototypeOf(socket).emit.call(socket, event, ...eventArguments);
  }
  if (Object.hasOwn(socket, 'emit')) return;
  Object.defineProperty(socket, 'emit', { value: emit, writable: true, configurable: true });
}

/** @param {import('./preload.js').Settings} settings */
function start({ heldAddresses, cluster }) {
  const heldKeys = new Set(heldAddresses);
  /** At the first start nothing is held yet, but a faster sibling may listen before this worker probes. */
  let mayReachSibling = Boolean(cluster) && heldKeys.size === 0;
  if (heldKeys.size === 0 && !mayReachSibling) return;
  /** Each host is refused once, so that a client of a sibling succeeds when it retries. */
  const refusedTargets = new Set();
  const socketPrototype = /** @type {any} */ (Socket.prototype);
  const serverPrototype = /** @type {any} */ (Server.prototype);
  const { connect } = socketPrototype;
  const { listen } = serverPrototype;

  /** @param {number | string} key */
  function isHeldNow(key) {
    const { addresses, starting } = mayReachSibling ? sendSyncRequest({ act: 'queryHeldAddresses' }) : {};
    mayReachSibling = Boolean(starting);
    return mayReachSibling && addresses.includes(key);
  }

  function expire() {
    heldKeys.clear();
    mayReachSibling = false;
  }

  socketPrototype.connect = function (/** @type {any[]} */ ...connectArguments) {
    const { key, host } = heldKeys.size > 0 || mayReachSibling ? parseAddress(connectArguments) : {};
    if (!key || !(mayReachSibling || heldKeys.has(key)) || refusedTargets.has(`${host} ${key}`) || !isLocalHost(host)) {
      return connect.apply(this, connectArguments);
    }
    const refuse = () => (refusedTargets.add(`${host} ${key}`), createRefusalError(key, host));
    if (mayReachSibling) {
      // A sibling may listen at any moment before the connection is made, so only the result can be checked.
      vetoOnConnect(this, () => (isHeldNow(key) ? refuse() : undefined));
      return connect.apply(this, connectArguments);
    }
    // A connection to a held address would wait in its queue, which may be full, and later reach the app.
    this.connecting = true;
    setImmediate((error) => this.destroy(error), refuse());
    return this;
  };
  serverPrototype.listen = function (/** @type {any[]} */ ...listenArguments) {
    if (heldKeys.delete(parseAddress(listenArguments).key ?? 0) || mayReachSibling) {
      setTimeout(expire, EXPIRY_AFTER_LISTEN_MS).unref();
    }
    return listen.apply(this, listenArguments);
  };
}

module.exports = { start };
