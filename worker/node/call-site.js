// Inspects the call stack, to tell the app's own calls from those that a dependency makes by itself.
'use strict';

const { realpathSync } = require('node:fs');

const MAX_FRAME_COUNT = 50;

/**
 * Returns the file of each frame, starting with the caller of `callee`. The array is empty under
 * --frozen-intrinsics.
 * @param {Function} callee
 * @returns {string[]}
 */
function getCallerFiles(callee) {
  if (Object.isFrozen(Error)) return [];
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.stackTraceLimit = MAX_FRAME_COUNT;
    Error.prepareStackTrace = (_error, frames) => frames.map((frame) => frame.getFileName() ?? 'node:');
    const holder = { stack: [] };
    Error.captureStackTrace(holder, callee);
    return holder.stack;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

/** @param {string} path */
const getPackageDirectory = (path) => /\/.*node_modules\/(?:@[^/]+\/)?[^/]+\//.exec(path.replace('file://', ''))?.[0];

/** Returns the directory of the entry script's package if that is in node_modules, as for `next start`. */
function getEntryPackageDirectory() {
  try {
    return getPackageDirectory(realpathSync(process.argv[1]));
  } catch {
    return undefined; // There is no script, or the permission model denies access to it.
  }
}

/**
 * Returns whether only dependencies are on the stack, down to the module that is being loaded. A call that
 * the app makes through a library is the app's own.
 * @param {Function} callee
 */
function isCalledByDependency(callee) {
  const files = getCallerFiles(callee);
  const loaderIndex = files.findIndex((file) => file.startsWith('node:internal/modules/'));
  const directories = files
    .slice(0, loaderIndex < 0 ? undefined : loaderIndex)
    .filter((file) => !file.startsWith('node:') && !file.startsWith(`${__dirname}/`))
    .map(getPackageDirectory);
  return directories.length > 0 && directories.every(Boolean) && !directories.includes(getEntryPackageDirectory());
}

module.exports = { getCallerFiles, isCalledByDependency };
