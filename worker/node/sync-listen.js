// Gets a listener from the primary where Node would bind by itself, synchronously: in fork mode, where the app
// is not a cluster worker, and for a net.BoundSocket.
'use strict';

const { AsyncResource } = require('node:async_hooks');
const net = /** @type {any} */ (require('node:net'));
const { errno } = require('node:os').constants;
const { resolve } = require('node:path');
const { getSystemErrorMap } = require('node:util');

const boundSocket = require('./bound-socket.js');
const channel = require('./channel.js');
const { providePrivilegedSocket } = require('./own-socket.js');
const { createServerHandle, createDelegatedHandle, trackRecipients } = require('./server-handle.js');
const syncRequest = require('./sync-request.js');

const MAX_SOCKET_PATH_SIZE = 107;

/**
 * Returns the primary's reply to the "queryServer" request that node:cluster would send.
 * @param {any} query
 * @param {unknown} [data] The TLS ticket keys.
 */
function requestListener(query, data) {
  const address = query.port < 0 && query.address[0] !== '\0' ? resolve(query.address) : query.address;
  const request = { act: 'queryServer', data, ...query, address };
  const reply = syncRequest.sendSyncRequest({ ...request, retriesWithSocket: query.port > 0 });
  if (reply.errno !== -errno.EACCES || query.port < 0) return reply;
  providePrivilegedSocket(query);
  return syncRequest.sendSyncRequest(request);
}

/** Deferred, since the worker is not ready until the rest of the app's synchronous startup code has run. */
function reportListening() {
  setImmediate(channel.send, { cmd: 'NODE_CLUSTER', act: 'listening' });
}

/** With SCHED_NONE, the app's own cluster primary binds through this function, and its workers accept. */
function interceptSharedHandles() {
  const createNodeHandle = net._createServerHandle;
  net._createServerHandle = (/** @type {any[]} */ ...bindArguments) => {
    const [address, port, addressType, , flags] = bindArguments;
    const hasFixedAddress = port > 0 || (port < 0 && address);
    const reply = hasFixedAddress && syncRequest.canReceiveDescriptor() && requestListener({ address, port, addressType, flags });
    if (!reply || reply.errno) return createNodeHandle(...bindArguments);
    const handle = createDelegatedHandle(reply);
    reportListening();
    return handle;
  };
}

/** @param {any} query */
function canListen(query) {
  const reply = requestListener(query);
  if (!reply.errno) createServerHandle(reply, query.address).close();
  return !reply.errno;
}

/**
 * @param {number} errorNumber
 * @param {any} query
 */
function createListenError(errorNumber, { address, port }) {
  const [code, text] = getSystemErrorMap().get(errorNumber) ?? ['UNKNOWN', 'unknown error'];
  const error = new Error(`listen ${code}: ${text} ${address ?? '::'}${port > 0 ? `:${port}` : ''}`);
  return Object.assign(error, { code, errno: errorNumber, syscall: 'listen', address, port });
}

/**
 * @param {import('./preload.js').Settings} settings
 * @param {(netServer: any, handle: any, key: number, hasFixedAddress: boolean, context: AsyncResource) => void} registerServer
 */
function start(settings, registerServer) {
  const { prototype } = net.Server;
  const nodeListen = prototype._listen2;
  if (typeof nodeListen !== 'function') throw new Error('net.Server has no _listen2');
  syncRequest.start(settings);
  boundSocket.start(canListen);
  if (!settings.cluster) {
    trackRecipients();
    interceptSharedHandles();
  }

  /**
   * @param {any} netServer
   * @param {any} query
   * @param {number} backlog
   */
  function listen(netServer, query, backlog) {
    const reply = requestListener(query, netServer._getServerData?.());
    if (reply.errno && settings.movePorts) {
      process.nextTick(() => netServer.emit('error', createListenError(reply.errno, query)));
      return;
    }
    // After a refusal Node binds by itself, so that the app gets the result that it would get without drover.
    if (!reply.errno) {
      netServer._handle = createServerHandle(reply, query.address);
      netServer._setServerData?.(reply.data);
      registerServer(netServer, netServer._handle, Number(reply.key), true, new AsyncResource('TCPSERVERWRAP'));
      reportListening();
    }
    nodeListen.call(netServer, query.address, query.port, query.addressType, backlog, undefined, query.flags);
  }

  prototype._listen2 = function (/** @type {any[]} */ ...listenArguments) {
    const [address, port, addressType, backlog, fd, flags] = listenArguments;
    const boundQuery = this._handle && boundSocket.getQuery(this._handle);
    if (boundQuery) {
      this._handle.close();
      this._handle = null;
      return listen(this, boundQuery, backlog);
    }
    const isPathTooLong = port < 0 && Buffer.byteLength(address ?? '') > MAX_SOCKET_PATH_SIZE;
    if (settings.cluster || this._handle || typeof fd === 'number' || port === 0 || isPathTooLong) {
      return nodeListen.apply(this, listenArguments);
    }
    return listen(this, { address, port, addressType, flags }, backlog);
  };
}

module.exports = { start };
