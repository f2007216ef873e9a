// The preload's entry point. drover loads it into every Node process of a worker; see options.js.
'use strict';

/**
 * The value of DROVER_NODE, set by supervisor/runtime/node/node_launch.c. The keys are part of the worker
 * protocol.
 * @typedef {object} Settings
 * @property {string} door The path of the join socket, where a process or thread connects to the primary.
 * @property {number} inherited 1 if the process inherited its cluster IPC channel.
 * @property {number} cluster 1 if the app is a cluster worker; see sync-listen.js.
 * @property {number} adopt 0 if the app has adopt = false.
 * @property {number} id
 * @property {number} backlog
 * @property {number} drainTimeout
 * @property {number} killTimeout
 * @property {number} movePorts 1 in a drill, where the app must not bind its real ports.
 * @property {(number | string)[]} [heldAddresses] The ports and paths that the primary holds for this worker.
 * @property {number[]} bounds The upper bounds of the histogram buckets, in microseconds.
 */

/**
 * Much of the preload depends on Node's internals. If `start` throws because they have changed, the app runs
 * without `feature`. Returns whether `start` succeeded.
 * @param {string} feature
 * @param {() => void} start
 */
function tryStartFeature(feature, start) {
  try {
    start();
    return true;
  } catch (error) {
    require('./warn.js').warnFeatureDisabled(feature, error);
    return false;
  }
}

/** @param {Settings} settings */
function main(settings) {
  const options = require('./options.js');
  tryStartFeature('The options in --env-file and node.config.json', () => options.applyOptionFiles(settings.door));
  options.hideDroverOptions();
  if (!settings.inherited) {
    const launchers = require('./launchers.js');
    if (launchers.isLauncher()) {
      tryStartFeature('The preload, where a launcher replaces NODE_OPTIONS', launchers.propagatePreload);
      return;
    }
  }
  delete process.env.DROVER_NODE;
  delete process.env.DROVER_NODE_OPTIONS;

  const isConnected = tryStartFeature('Port sharing, draining, process.send and metrics', () => {
    if (!settings.inherited) require('./join.js').joinPrimary(settings);
    require('./channel.js').open();
    require('./servers.js').start(settings);
    require('./drain.js').start();
    require('./stop.js').start(settings);
    if (settings.adopt) require('./app-channel.js').enableExitOnDisconnect();
    require('./stats.js').start(settings);
    require('./handles.js').start();
    require('./channel.js').sendHello();
  });
  if (!isConnected) return;
  tryStartFeature('The refusal of port probes', () => require('./address-probe.js').start(settings));
  tryStartFeature('Loop, pool and GC metrics', () => require('./loop.js').start());
  tryStartFeature("The app's prom-client metrics", () => require('./app-metrics.js').start());
  tryStartFeature('Custom metrics and actions', () => require('./custom-metrics.js').start());
  tryStartFeature("The relay for Socket.IO's cluster adapter", () => require('./relay.js').start(settings));
  tryStartFeature("Exceptions on PM2's bus", () => require('./exceptions.js').start());
  tryStartFeature('Stacks and profiles', () => require('./watcher.js').start(settings));
}

if (process.env.DROVER_NODE && require('node:worker_threads').isMainThread) {
  main(JSON.parse(process.env.DROVER_NODE));
}
