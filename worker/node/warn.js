// Reports preload features that are unavailable in this process.
'use strict';

const { writeSync } = require('node:fs');

/** @type {Set<string>} */
const reportedFeatures = new Set();

/**
 * Writes a warning to the worker's stderr, once for each `feature`.
 * @param {string} feature
 * @param {unknown} cause
 */
function warnFeatureDisabled(feature, cause) {
  if (reportedFeatures.has(feature)) return;
  reportedFeatures.add(feature);
  const reason = cause instanceof Error ? cause.message : cause;
  try {
    writeSync(2, `drover: disabled in this worker (Node ${process.version}): ${feature}: ${reason}\n`);
  } catch {
    // The app has closed its stderr.
  }
}

module.exports = { warnFeatureDisabled };
