// Keeps drover's Node options from overriding the app's, and hides them from the app.
// supervisor/runtime/node/node_options.c passes them, and explains what an option file is.
'use strict';

const { readFileSync, statSync } = require('node:fs');

const PRELOAD_ARGUMENT = `--require=${__dirname}/`;
/** In the syntax of NODE_OPTIONS. A primary that awaits `drover upgrade` may not set the variable. */
const DROVER_OPTIONS = process.env.DROVER_NODE_OPTIONS ?? `--require "${__dirname}/preload.js"`;

/** @param {string} options */
const addDroverOptions = (options) =>
  options.includes(DROVER_OPTIONS) ? options : `${DROVER_OPTIONS} ${options}`.trim();

const getAppOptions = () => (process.env.NODE_OPTIONS ?? '').replace(DROVER_OPTIONS, '').trim();

/** Removes drover's options from NODE_OPTIONS and process.execArgv, which the app's children inherit. */
function hideDroverOptions() {
  const options = getAppOptions();
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;
  process.execArgv.splice(0, process.execArgv.indexOf(PRELOAD_ARGUMENT) + 1);
}

/**
 * Returns the lines of `path` that are not comments. A FIFO is skipped, since it can be read only once.
 * @param {string} path
 */
function readOptionFile(path) {
  try {
    return statSync(path).isFile() ? readFileSync(path, 'utf8').replace(/^\s*#.*/gm, '') : 'NODE_OPTIONS';
  } catch {
    return ''; // It is optional, or the permission model denies reading it.
  }
}

/** Returns the text of each option file whose options Node ignored because drover set NODE_OPTIONS. */
function readIgnoredOptionFiles() {
  if (process.execArgv.includes(PRELOAD_ARGUMENT) || getAppOptions()) return [];
  return process.execArgv.flatMap((argument, index) => {
    const [, name, path] = /^--(env-file|[^=]*config-file)[^=]*(?:=(.*))?$/.exec(argument) ?? [];
    if (!name) return [];
    if (name !== 'env-file') return [readOptionFile(path ?? 'node.config.json')];
    const text = readOptionFile(path ?? process.execArgv[index + 1]);
    return text.includes('NODE_OPTIONS') ? [text] : [];
  });
}

/**
 * If Node ignored an option file, executes it again with drover's options as arguments, and does not return.
 * No code of the app has run yet.
 * @param {string} joinSocketPath
 */
function applyOptionFiles(joinSocketPath) {
  const texts = readIgnoredOptionFiles();
  if (texts.length === 0) return;
  const appOptions = [...texts, ...process.execArgv].join(' ');
  const options = [
    ...(/max.old.space.size/.test(appOptions) ? [] : (/--max-old-space-size=\d+/.exec(DROVER_OPTIONS) ?? [])),
    ...(appOptions.includes('--experimental-permission') ? [`--allow-fs-read=${__dirname}`] : []),
    PRELOAD_ARGUMENT,
  ];
  const argv = [process.argv0, ...options, ...process.execArgv, ...process.argv.slice(1)];
  // The worker's leader holds the descriptor that the path refers to.
  const joinFd = Number(joinSocketPath.replace(`/proc/${process.pid}/fd/`, ''));
  delete process.env.NODE_OPTIONS;
  try {
    require('./addon.js').replaceProcess([process.execPath, ...argv].join('\0'), joinFd || -1);
  } catch (error) {
    // This closes `joinFd`, but the files may enable the permission model, which matters more.
    process.execve?.(process.execPath, argv, process.env);
    throw error;
  }
}

module.exports = { addDroverOptions, hideDroverOptions, applyOptionFiles };
