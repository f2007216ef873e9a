// Discovers the app's prom-client registries as metrics are registered, and reports them on request.
'use strict';

const Module = /** @type {any} */ (require('node:module'));

const channel = require('./channel.js');
const { warnFeatureDisabled } = require('./warn.js');

const REGISTRY_FILE_PATTERN = /\/(prom-client|@prometheus-io\/client)\/lib\/registry\.js$/;
const FEATURE = "The app's prom-client metrics";
/** Bounds the report before a stop, because a collect() callback of the app may never settle. */
const FINAL_REPORT_TIMEOUT_MS = 500;

/** Weak references, because Registry.merge creates a registry for each scrape. @type {Set<WeakRef<any>>} */
const registries = new Set();
/** @type {WeakSet<object>} */
const trackedRegistries = new WeakSet();
const finalizer = new FinalizationRegistry((/** @type {WeakRef<any>} */ reference) => registries.delete(reference));

/** @param {object} registry */
function trackRegistry(registry) {
  if (trackedRegistries.has(registry)) return;
  if (registries.size === 0) channel.send({ act: 'hasMetrics' });
  const reference = new WeakRef(registry);
  trackedRegistries.add(registry);
  registries.add(reference);
  finalizer.register(registry, reference);
}

/** @param {any} prototype */
function patchRegistry(prototype) {
  const { registerMetric } = prototype;
  prototype.registerMetric = function (/** @type {unknown} */ metric) {
    trackRegistry(this);
    return registerMetric.call(this, metric);
  };
}

/**
 * Returns `metric` as `registry` would print it.
 * @param {any} metric
 * @param {any} registry
 */
function normalizeMetric(metric, registry) {
  // An OpenMetrics registry adds the suffix when it prints, and then also removes it from the stored name.
  const needsSuffix = metric.type === 'counter' && registry.contentType?.includes('openmetrics');
  return {
    ...metric,
    name: needsSuffix ? metric.name.replace(/(_total)?$/, '_total') : metric.name,
    // JSON has no infinity.
    values: metric.values?.map((/** @type {any} */ sample) =>
      Math.abs(sample.value) === Infinity ? { ...sample, value: String(sample.value) } : sample,
    ),
  };
}

async function reportMetrics() {
  const metricsByName = new Map();
  try {
    for (const reference of registries) {
      const registry = reference.deref();
      for (const storedMetric of (await registry?.getMetricsAsJSON()) ?? []) {
        const metric = normalizeMetric(storedMetric, registry);
        if (!metricsByName.has(metric.name)) metricsByName.set(metric.name, metric);
      }
    }
    channel.send({ metrics: [...metricsByName.values()] });
  } catch (error) {
    warnFeatureDisabled(FEATURE, error);
    channel.send({ metrics: null });
  }
}

async function reportFinalMetrics() {
  if (registries.size === 0) return;
  await Promise.race([reportMetrics(), new Promise((resolve) => setTimeout(resolve, FINAL_REPORT_TIMEOUT_MS).unref())]);
}

/** @param {any} loadedModule */
function patchIfRegistry({ filename, exports }) {
  const isRegistry = REGISTRY_FILE_PATTERN.test(filename) && exports?.prototype?.registerMetric;
  if (isRegistry) patchRegistry(exports.prototype);
  return isRegistry;
}

function start() {
  // A module that an option file preloads has already run.
  for (const loadedModule of Object.values(require.cache)) {
    if (patchIfRegistry(loadedModule)) trackRegistry(loadedModule?.exports.globalRegistry);
  }
  const { load } = Module.prototype;
  Module.prototype.load = function (/** @type {string} */ filename) {
    const result = load.call(this, filename);
    patchIfRegistry(this);
    return result;
  };
  channel.on('collect', reportMetrics);
}

module.exports = { start, reportFinalMetrics };
