// Detects launchers: Node programs that only start the app. They pass the preload to their children, and do
// not join the IPC channel themselves.
'use strict';

const { ChildProcess } = require('node:child_process');

const { addDroverOptions } = require('./options.js');

/** These set variables from a file, except those that are already set. */
const ENV_LOADERS = ['dotenv', 'dotenv-cli', 'dotenvx', '@dotenvx/dotenvx', 'env-cmd'];
/** Matched against the program's name and the name of the package that contains it. */
const LAUNCHERS = [
  'npm', 'npx', 'yarn', 'yarnpkg', 'pnpm', 'pnpx', 'corepack', 'tsx', 'cross-env', 'cross-env-shell',
  ...ENV_LOADERS, 'nodemon', 'concurrently',
  'npm-run-all', 'npm-run-all2', 'run-s', 'run-p', 'nest', '@nestjs/cli', 'turbo', 'nx', 'lerna',
];

function isLauncher(names = LAUNCHERS) {
  const script = process.argv[1] ?? '';
  // Yarn 2 and later is stored in the project, as .yarn/releases/yarn-4.1.0.cjs.
  const program = /\/(?:\.?bin|releases)\/([^/]+?)(?:-cli|-\d[^/]*)?(?:\.[cm]?js)?$/.exec(script)?.[1];
  const packageName = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)\//.exec(script)?.[1];
  return names.some((name) => name === program || name === packageName);
}

/** A launcher may replace NODE_OPTIONS, as cross-env does, so drover's options are added for each child. */
function propagatePreload() {
  // The variable also reaches a child that is spawned synchronously.
  if (!isLauncher(ENV_LOADERS)) process.env.NODE_OPTIONS = addDroverOptions(process.env.NODE_OPTIONS ?? '');
  const prefix = 'NODE_OPTIONS=';
  const prototype = /** @type {any} */ (ChildProcess.prototype);
  const { spawn } = prototype;
  prototype.spawn = function (/** @type {{envPairs?: string[]}} */ options) {
    const pairs = options.envPairs ?? [];
    const appOptions = pairs.find((pair) => pair.startsWith(prefix))?.slice(prefix.length) ?? '';
    options.envPairs = [...pairs.filter((pair) => !pair.startsWith(prefix)), prefix + addDroverOptions(appOptions)];
    return spawn.call(this, options);
  };
}

module.exports = { isLauncher, propagatePreload };
