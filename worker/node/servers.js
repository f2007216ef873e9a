// Tracks the app's listening servers. Each holds a handle that accepts nothing itself, from node:cluster or from
// server-handle.js. drover delivers connections to it: from a listening socket while one is attached, and from
// the primary by handoff.
'use strict';

const cluster = /** @type {any} */ (require('node:cluster'));
const { EventEmitter } = require('node:events');
const { errno } = require('node:os').constants;
const { performance } = require('node:perf_hooks');

const channel = require('./channel.js');
const { bindDatagramHandle, providePrivilegedSocket } = require('./own-socket.js');
const SocketSet = require('./socket-set.js');

/**
 * @typedef {object} Server
 * @property {any} netServer The app's net.Server.
 * @property {number} key The key of its worker listener in the primary.
 * @property {any} stubHandle The handle of `netServer`; null once the app has closed it.
 * @property {any} listener The attached listening socket, or null.
 * @property {boolean} hasFixedAddress Whether it requested a path, or a port other than 0.
 * @property {boolean} hasRefused Whether it has refused a connection at maxConnections since one last closed.
 * @property {(error: number, handle: any) => void} deliverConnection
 * @property {SocketSet} sockets Its open connections.
 */

const REATTACH_DELAY_MS = 100;
/** A privileged port that is in use may be in transit from a sibling to the primary, so the request is repeated. */
const PRIVILEGED_RETRY_DELAY_MS = 20;
const MAX_PRIVILEGED_RETRY_COUNT = 150;
/** How long a handoff may wait for those that follow it, so that one message acknowledges them all. */
const MAX_ACK_DELAY_MS = 2;

/** The servers that listen or still have connections. @type {Set<Server>} */
const all = new Set();
/** @type {Map<number, Server>} */
const serversByKey = new Map();
/** @type {WeakMap<object, Server>} */
const serversByNetServer = new WeakMap();
/** Emits 'new' once for each Server, and 'listen' each time that it gets a worker listener. */
const events = new EventEmitter();
const counts = { accepted: 0 };

/** @type {{key: number, handle: any}[]} */
let pendingHandoffs = [];
let backlog = 0;
/** The listener key in the reply that node:cluster is handling. */
let replyKey = 0;

/** @param {Server} server */
function detachListener(server) {
  server.listener?.close();
  server.listener = null;
}

/** @param {Server} server */
function removeIfClosed(server) {
  if (!server.stubHandle && server.sockets.size === 0) all.delete(server);
}

/** @param {any} netServer */
function createServer(netServer) {
  /** @type {Server} */
  const server = {
    netServer,
    key: 0,
    stubHandle: null,
    listener: null,
    hasFixedAddress: false,
    hasRefused: false,
    deliverConnection() {},
    sockets: new SocketSet(),
  };
  /** @this {object} */
  function onSocketClose() {
    server.sockets.delete(this);
    if (/** @type {any} */ (this)._httpMessage) events.emit('connectionClose', this);
    removeIfClosed(server);
    if (!server.hasRefused) return;
    server.hasRefused = false;
    channel.send({ act: 'available' });
  }
  netServer.prependListener('connection', (/** @type {import('node:net').Socket} */ socket) => {
    // A socket that the app forwards from another of its servers is counted only by that server.
    if (/** @type {any} */ (socket)._server !== netServer) return;
    counts.accepted++;
    server.sockets.add(socket);
    socket.on('close', onSocketClose);
  });
  serversByNetServer.set(netServer, server);
  events.emit('new', server);
  return server;
}

/**
 * @param {any} netServer
 * @param {any} stubHandle
 * @param {number} key
 * @param {boolean} hasFixedAddress
 * @param {import('node:async_hooks').AsyncResource} [asyncResource] The context in which connections arrive.
 */
function registerServer(netServer, stubHandle, key, hasFixedAddress, asyncResource) {
  const server = serversByNetServer.get(netServer) ?? createServer(netServer);
  Object.assign(server, { key, stubHandle, hasFixedAddress });
  server.deliverConnection = asyncResource
    ? (error, handle) => asyncResource.runInAsyncScope(stubHandle.onconnection, stubHandle, error, handle)
    : (error, handle) => stubHandle.onconnection(error, handle);
  all.add(server);
  serversByKey.set(key, server);
  const { close } = stubHandle;
  stubHandle.close = (/** @type {unknown} */ onClosed) => {
    if (server.stubHandle === stubHandle) {
      detachListener(server);
      server.stubHandle = null;
      removeIfClosed(server);
    }
    serversByKey.delete(key);
    close(onClosed);
  };
  events.emit('listen', server);
}

/**
 * A datagram socket outlives its worker, so a predecessor may have joined the multicast group already.
 * @param {any} handle
 */
function allowInheritedMemberships(handle) {
  for (const name of ['addMembership', 'addSourceSpecificMembership']) {
    const addMembership = handle[name];
    handle[name] = (/** @type {unknown[]} */ ...group) => {
      const result = addMembership.apply(handle, group);
      return result === -errno.EADDRINUSE ? 0 : result;
    };
  }
}

/**
 * Wraps cluster._getServer, which listen() calls to request a socket from the primary.
 * @param {Function} getServer
 * @param {any} netServer A net.Server or a dgram.Socket.
 * @param {any} query
 * @param {(error: number, handle: any) => void} callback
 */
function requestListener(getServer, netServer, query, callback) {
  const isStream = typeof netServer._listen2 === 'function';
  function bindDirectly() {
    if (isStream) {
      return netServer._listen2(query.address, query.port, query.addressType, query.backlog, query.fd, query.flags);
    }
    const result = bindDatagramHandle(netServer, query);
    return typeof result === 'number' ? callback(result, null) : callback(0, result);
  }
  // node:cluster would interpret listen({fd}) as a descriptor of the primary.
  if (query.fd >= 0 || !process.connected) {
    bindDirectly();
    return;
  }
  // dgram does not normalize the port, which is often a string from the environment.
  if (!isStream) query.port &= 0xffff;
  const releaseRef = channel.acquireRef();
  /** @type {typeof callback} */
  function onReply(error, handle) {
    releaseRef();
    if (error === -errno.EBUSY) return bindDirectly();
    if (isStream && !error) registerServer(netServer, handle, replyKey, query.port !== 0);
    else if (!error) allowInheritedMemberships(handle);
    return callback(error, handle);
  }
  let retryCount = 0;
  /** @type {typeof callback} */
  function onFirstReply(error, handle) {
    if (error !== -errno.EACCES || !(query.port > 0)) return onReply(error, handle);
    const bindError = providePrivilegedSocket(query, isStream ? null : netServer);
    if (bindError !== -errno.EADDRINUSE) return getServer.call(cluster, netServer, { ...query, index: 0 }, onReply);
    if (retryCount++ === MAX_PRIVILEGED_RETRY_COUNT) return onReply(bindError, null);
    const retry = getServer.bind(cluster, netServer, { ...query, index: 0, retriesWithSocket: true }, onFirstReply);
    return void setTimeout(retry, PRIVILEGED_RETRY_DELAY_MS);
  }
  getServer.call(cluster, netServer, { ...query, retriesWithSocket: query.port > 0 }, onFirstReply);
}

/**
 * Whether `server` must leave a new connection to another worker, as node:cluster does at maxConnections. In
 * fork mode, and with dropMaxConnection, Node drops it instead.
 * @param {Server} server
 * @param {number} pendingCount The connections that are accepted and not yet delivered.
 */
function refuseIfFull(server, pendingCount) {
  const { maxConnections, dropMaxConnection, _connections: connectionCount } = server.netServer;
  const isFull = maxConnections > 0 && connectionCount + pendingCount >= maxConnections;
  if (!isFull || dropMaxConnection || !cluster.isWorker) return false;
  server.hasRefused = true;
  return true;
}

/** @type {import('./channel.js').Handler} */
function attachListener({ key }, listener) {
  const server = serversByKey.get(key);
  if (!listener) {
    setTimeout(channel.send, REATTACH_DELAY_MS, { act: 'reattach', key }).unref();
  } else if (!server) {
    listener.close();
  } else {
    detachListener(server);
    server.listener = listener;
    listener.onconnection = (/** @type {number} */ error, /** @type {any} */ handle) => {
      if (error || !refuseIfFull(server, 0)) return server.deliverConnection(error, handle);
      // The primary switches this server to handoffs, so that later connections wait in the kernel.
      channel.send({ act: 'full', key });
      return channel.send({ key }, handle, () => handle.close());
    };
    listener.unref();
    listener.listen(backlog);
  }
}

/**
 * Acknowledges the pending handoffs in one message, and only then lets the app read them: if
 * this worker dies, the primary hands each unacknowledged connection off to another worker.
 */
function acknowledgeHandoffs() {
  /** @type {Map<Server, number>} */
  const acceptedCounts = new Map();
  const batch = pendingHandoffs.map(({ key, handle }) => {
    const server = handle && serversByKey.get(key);
    const acceptedCount = acceptedCounts.get(server) ?? 0;
    if (!server || refuseIfFull(server, acceptedCount)) return { handle, deliver: null };
    acceptedCounts.set(server, acceptedCount + 1);
    return { handle, deliver: server.deliverConnection };
  });
  pendingHandoffs = [];
  channel.send({ settled: batch.map(({ deliver }) => (deliver ? 1 : 0)).join('') }, undefined, () => {
    for (const { handle, deliver } of batch) {
      if (deliver) deliver(0, handle);
      else handle?.close();
    }
  });
}

/**
 * libuv receives one handle in each loop iteration, so a batch is complete after an iteration without any.
 * @param {number} previousCount The number of pending handoffs in the previous iteration.
 * @param {number} deadline
 */
function acknowledgeCompleteBatch(previousCount, deadline) {
  if (pendingHandoffs.length === previousCount || performance.now() >= deadline) acknowledgeHandoffs();
  else setImmediate(acknowledgeCompleteBatch, pendingHandoffs.length, deadline);
}

/**
 * Forces the listen() options in `names` to false. They make Node bind without asking the primary, so the
 * port would close with the worker.
 * @param {string[]} names
 */
function disableListenOptions(names) {
  const prototype = /** @type {any} */ (require('node:net').Server.prototype);
  const { listen } = prototype;
  const overrides = Object.fromEntries(names.map((name) => [name, false]));
  prototype.listen = function (/** @type {any[]} */ ...listenArguments) {
    if (names.some((name) => listenArguments[0]?.[name])) listenArguments[0] = { ...listenArguments[0], ...overrides };
    return listen.apply(this, listenArguments);
  };
}

/** cluster.worker.disconnect() closes every server and then awaits a reply, for which the loop must stay alive. */
function keepAliveUntilDisconnected() {
  const { prototype } = cluster.Worker;
  const { disconnect } = prototype;
  prototype.disconnect = function () {
    process.once('disconnect', channel.acquireRef());
    return disconnect.call(this);
  };
}

/** @param {import('./preload.js').Settings} settings */
function start(settings) {
  backlog = settings.backlog;
  const getServer = cluster._getServer;
  if (settings.cluster) {
    if (typeof getServer !== 'function') throw new Error('cluster._getServer is missing');
    cluster._getServer = requestListener.bind(null, getServer);
    disableListenOptions(settings.movePorts ? ['reusePort', 'exclusive'] : ['reusePort']);
    keepAliveUntilDisconnected();
  }
  require('./sync-listen.js').start(settings, registerServer);
  /** @type {any} */ (process).prependListener('internalMessage', (/** @type {any} */ message) => {
    if (message.cmd === 'NODE_CLUSTER') replyKey = Number(message.key);
  });

  channel.on('attach', attachListener);
  channel.on('detach', ({ key }) => {
    const server = serversByKey.get(key);
    if (server) detachListener(server);
  });
  channel.on('connection', ({ key }, handle) => {
    if (pendingHandoffs.push({ key, handle }) > 1) return;
    setImmediate(acknowledgeCompleteBatch, 0, performance.now() + MAX_ACK_DELAY_MS);
  });
}

/** @param {any} socket */
const findServer = (socket) => serversByNetServer.get(socket._server);

function countConnections() {
  let count = 0;
  for (const server of all) count += server.sockets.size;
  return count;
}

const countPendingHandoffs = () => pendingHandoffs.length;

module.exports = { start, all, events, counts, detachListener, findServer, countConnections, countPendingHandoffs };
