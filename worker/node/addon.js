// Loads the native addon (addon/addon.h). Requiring this module throws if Node cannot or may not load it.
'use strict';

/** The addon calls V8 directly. V8's ABI is not stable, so an untested Node version could crash the app. */
const MIN_NODE_VERSION = 18;
const MAX_NODE_VERSION = 26;

const majorVersion = parseInt(process.versions.node, 10);
if (majorVersion < MIN_NODE_VERSION || majorVersion > MAX_NODE_VERSION) {
  throw new Error(`this drover supports Node ${MIN_NODE_VERSION} to ${MAX_NODE_VERSION}`);
}

/**
 * @typedef {object} Addon
 * @property {(joinSocketPath: string, preloadDirectory: string, startProfile: () => unknown, stopProfile: ()
 * => unknown, writeHeapSnapshot: (fd: number) => unknown) => void} startWatcher
 * @property {(pathAndArgv: string, keptFd: number) => never} replaceProcess
 * @property {() => ArrayBuffer} readGcPauses
 * @property {(socketFd: number) => number} peekDescriptor
 * @property {() => number} startBlockWatcher Returns the primary's end of the watcher's channel.
 * @property {(pairs: Int32Array, length: number) => void} publishConnections The first `length` elements of
 * `pairs` are descriptors, each followed by the key of its listener.
 * @property {(fd: number) => boolean} acquireConnection Returns false if the connection has been migrated.
 * @property {(fd: number) => void} removeConnection
 */
const addon = { exports: /** @type {Addon} */ ({}) };
/** @type {any} */ (process).dlopen(addon, `${__dirname}/addon.node`);

module.exports = addon.exports;
