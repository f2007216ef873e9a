// Connects a process that a wrapper started to the primary's join socket, and makes it a cluster worker, as
// Node does at startup for a process that node:cluster forked.
'use strict';

const childProcess = /** @type {any} */ (require('node:child_process'));
const { statSync } = require('node:fs');
const { Socket } = require('node:net');

const channel = require('./channel.js');
const { getSystemErrorName } = require('node:util');

/**
 * Returns Node's internal Pipe class and an unused connect request, from a socket that never connects. The
 * permission model denies process.binding.
 * @param {string} path
 */
function capturePipeInternals(path) {
  /** @type {any} */
  let pipe;
  /** @type {any} */
  let request;
  const socket = Object.defineProperty(new Socket(), '_handle', {
    get: () => pipe,
    set(handle) {
      pipe = handle;
      if (pipe) pipe.connect = (/** @type {unknown} */ connectRequest) => ((request = connectRequest), 0);
    },
  }).connect(path);
  const Pipe = pipe.constructor;
  socket.destroy();
  return { Pipe, request: Object.assign(request, { oncomplete: () => channel.setConnecting(false) }) };
}

/** @param {import('./preload.js').Settings} settings */
function joinPrimary(settings) {
  const { door: joinSocketPath, id } = settings;
  if (!process.permission && !statSync(joinSocketPath).isSocket()) throw new Error(`${joinSocketPath} is not a socket`);
  const { Pipe, request } = capturePipeInternals(joinSocketPath);
  if (settings.cluster) process.env.NODE_UNIQUE_ID = String(id);
  const { open } = Pipe.prototype;
  // Node would open an inherited descriptor. This process has none, so it connects instead.
  Pipe.prototype.open = function () {
    channel.setConnecting(true);
    // The permission model of Node 25 and later refuses this without --allow-net.
    const error = this.connect(request, joinSocketPath);
    if (error) throw new Error(`connect ${joinSocketPath}: ${error.code ?? getSystemErrorName(error)}`);
  };
  try {
    // Replaces any IPC channel that a launcher opened to this process.
    process.removeAllListeners('internalMessage');
    childProcess._forkChild(-1, 'json');
    const cluster = /** @type {any} */ (settings.cluster && require('node:cluster'));
    // A module that an option file preloads may have loaded node:cluster as a primary.
    if (cluster.isWorker) cluster._setupWorker();
    else settings.cluster = 0;
  } finally {
    Pipe.prototype.open = open;
    delete process.env.NODE_UNIQUE_ID;
  }
}

module.exports = { joinPrimary };
