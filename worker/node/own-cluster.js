// Drains the workers that an app forks with node:cluster. Each gets own-cluster-worker.js as a preload.
'use strict';

const { ChildProcess } = require('node:child_process');

const cmd = 'NODE_DROVER_DRAIN';
/** @type {Set<ChildProcess>} */
const children = new Set();
let pendingDrainCount = 0;
/** The number of connections and servers sent to the children. */
let sentHandleCount = 0;

/** @param {{file: string, args?: string[], envPairs?: string[]}} options */
const isClusterFork = ({ file, args, envPairs }) =>
  file === process.execPath && args && envPairs?.some((pair) => pair.startsWith('NODE_UNIQUE_ID='));

function start() {
  // The permission model would deny the child's access to the preload.
  if (/** @type {any} */ (process).permission) return;
  const preloadOption = `--require=${require.resolve('./own-cluster-worker.js')}`;
  const prototype = /** @type {any} */ (ChildProcess.prototype);
  const nodeSpawn = prototype.spawn;
  prototype.spawn = function (/** @type {any} */ options) {
    if (!options || !isClusterFork(options)) return nodeSpawn.call(this, options);
    children.add(this);
    this.once('close', () => children.delete(this));
    const [program, ...rest] = options.args;
    const result = nodeSpawn.call(this, { ...options, args: [program, preloadOption, ...rest] });
    countSentHandles(this);
    return result;
  };
}

/** @param {any} child */
function countSentHandles(child) {
  const nodeSend = child._send;
  if (!nodeSend) return;
  child._send = function (/** @type {unknown[]} */ ...sendArguments) {
    if (sendArguments[1]) sentHandleCount++;
    return nodeSend.apply(this, sendArguments);
  };
}

/** @param {ChildProcess} child */
function drainChild(child) {
  return new Promise((resolve) => {
    child.on('internalMessage', (message) => message.cmd === cmd && resolve(null));
    child.once('disconnect', resolve);
    child.send({ cmd }, (error) => error && resolve(null));
  });
}

/**
 * Calls `callback` once no forked worker has an HTTP/1 request in progress.
 * @param {() => void} callback
 */
function drainWorkers(callback) {
  const connectedChildren = [...children].filter((child) => child.connected);
  if (connectedChildren.length === 0) return callback();
  pendingDrainCount++;
  const initialHandleCount = sentHandleCount;
  Promise.all(connectedChildren.map(drainChild)).then(() => {
    pendingDrainCount--;
    // node:cluster queues accepted connections, and sends a worker the next when it acknowledges one.
    if (sentHandleCount === initialHandleCount) callback();
    else drainWorkers(callback);
  });
}

const isDraining = () => pendingDrainCount > 0;

module.exports = { start, drainWorkers, isDraining };
