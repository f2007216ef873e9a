// Collects the metrics and actions that @pm2/io, pmx and tx2 announce with process.send, reports them to the
// primary (supervisor/metrics/custom_metrics.h), and runs an action for `drover trigger`.
'use strict';

const { performance } = require('node:perf_hooks');

const channel = require('./channel.js');
const { warnFeatureDisabled } = require('./warn.js');

/** These three match supervisor/metrics/custom_metrics.h. */
const METRIC_LIMIT = 256;
const ACTION_LIMIT = 128;
const ENTRY_SIZE_LIMIT = 512;
const VALUE_LENGTH_LIMIT = 128;
const REPLY_SIZE_LIMIT = 64 << 10;
/** A primary starts without the report after an upgrade or a crash. The libraries send one every 990 ms. */
const RESEND_INTERVAL_MS = 1500;
const emitter = /** @type {any} */ (process);

/** @type {Map<string, object>} */
const metrics = new Map();
/** @type {Map<string, object>} */
const actions = new Map();
/** The latest call of each action. A reply names only its action, so calls are serialized. @type {Map<string, Promise<void>>} */
const lastCalls = new Map();
/** @type {Map<string, (value: unknown) => void>} */
const replyHandlers = new Map();
/** @type {NodeJS.Timeout | undefined} */
let resendTimer;
let isReportScheduled = false;

/**
 * Replaces NUL and unpaired surrogates, which the primary's JSON parser rejects.
 * @param {string} text
 */
const toWellFormed = (text) => Buffer.from(text.replaceAll('\0', '\ufffd')).toString();

/** @param {unknown} value */
const getOptionalText = (value) => (typeof value === 'string' && value ? toWellFormed(value) : undefined);

function sendReport() {
  isReportScheduled = false;
  channel.send({ custom: { metrics: Object.fromEntries(metrics), actions: [...actions.values()] } });
  resendTimer = resendTimer?.refresh() ?? setInterval(sendReport, RESEND_INTERVAL_MS).unref();
}

function scheduleReport() {
  if (isReportScheduled || metrics.size + actions.size === 0) return;
  isReportScheduled = true;
  queueMicrotask(sendReport);
}

/**
 * @param {Map<string, object>} entries
 * @param {number} countLimit
 * @param {string} name
 * @param {object} entry
 */
function storeEntry(entries, countLimit, name, entry) {
  const feature = entries === metrics ? 'A custom metric' : 'A custom action';
  const size = Buffer.byteLength(JSON.stringify(entries === metrics ? [name, entry] : entry));
  if (size > ENTRY_SIZE_LIMIT) {
    warnFeatureDisabled(feature, `${JSON.stringify(name.slice(0, 40))} exceeds ${ENTRY_SIZE_LIMIT} bytes of JSON`);
  } else if (entries.size >= countLimit && !entries.has(name)) {
    warnFeatureDisabled(feature, `${JSON.stringify(name)} exceeds the limit of ${countLimit} for each worker`);
  } else {
    entries.set(name, entry);
  }
}

/**
 * Returns undefined if `value` is not a string, a boolean or a finite number.
 * @param {unknown} value
 */
function normalizeValue(value) {
  if (typeof value === 'string') return toWellFormed(value.slice(0, VALUE_LENGTH_LIMIT));
  if (typeof value === 'boolean') return value;
  if (typeof value !== 'number' || !Number.isFinite(value)) return undefined;
  // The primary's JSON parser rejects an integer that overflows 64 bits.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? String(value) : value;
}

/**
 * Merges `data` into the earlier metrics, because an app can load several of these libraries.
 * @param {Record<string, any>} data
 */
function storeMetrics(data) {
  for (const [key, metric] of Object.entries(data)) {
    const name = toWellFormed(key);
    const value = normalizeValue(typeof metric === 'object' ? metric?.value : metric);
    if (value === undefined || !name) {
      metrics.delete(name);
      continue;
    }
    const historic = typeof metric.historic === 'boolean' ? metric.historic : undefined;
    const entry = { value, unit: getOptionalText(metric.unit), type: getOptionalText(metric.type), historic };
    storeEntry(metrics, METRIC_LIMIT, name, entry);
  }
  scheduleReport();
}

/** @param {any} data */
function storeAction({ action_name: name, action_type: type, arity }) {
  if (getOptionalText(name) !== name || !name) return;
  const entry = { action_name: name, action_type: getOptionalText(type), arity: normalizeValue(arity) };
  storeEntry(actions, ACTION_LIMIT, name, entry);
  scheduleReport();
}

/**
 * @param {unknown} value
 * @returns {{reply: string} | {error: string}}
 */
function encodeReply(value) {
  const reply = JSON.stringify(value) ?? 'null';
  if (Buffer.byteLength(reply) <= REPLY_SIZE_LIMIT) return { reply };
  return { error: `the action ran, but its reply exceeds ${REPLY_SIZE_LIMIT >> 10} KiB` };
}

/**
 * Resolves when the action has replied or thrown, or at `deadline`, when the primary reports the timeout.
 * @param {{id: number, action: string, params?: string}} call
 * @param {number} deadline On the clock of performance.now().
 * @returns {Promise<void>}
 */
function runAction({ id, action, params }, deadline) {
  return new Promise((resolve) => {
    if (performance.now() >= deadline) return resolve();
    /** @param {object} [result] */
    function finishCall(result) {
      clearTimeout(timer);
      replyHandlers.delete(action);
      if (result) channel.send({ act: 'actionResult', id, ...result });
      resolve();
    }
    const timer = setTimeout(finishCall, deadline - performance.now()).unref();
    replyHandlers.set(action, (value) => finishCall(encodeReply(value)));
    try {
      emitter.emit('message', params === undefined ? action : { msg: action, opts: params });
    } catch (error) {
      finishCall({ error: toWellFormed(`the action threw ${require('node:util').inspect(error)}`.slice(0, 4096)) });
    }
  });
}

/** @param {{id: number, action: string, params?: string, timeout: number}} call */
function queueAction(call) {
  const { id, action } = call;
  if (!actions.has(action)) return channel.send({ act: 'actionResult', id, error: 'the worker has no such action' });
  const deadline = performance.now() + call.timeout;
  const previousCall = lastCalls.get(action) ?? Promise.resolve();
  lastCalls.set(
    action,
    previousCall.then(() => runAction(call, deadline)),
  );
}

/** @type {Map<unknown, (data: any) => void>} */
const messageHandlers = new Map([
  ['axm:monitor', storeMetrics],
  ['axm:action', storeAction],
  ['axm:reply', (data) => replyHandlers.get(data.action_name)?.(data.return)],
]);

function start() {
  const send = emitter._send;
  emitter._send = function (/** @type {any} */ message, /** @type {unknown[]} */ ...rest) {
    // This throws first for a message that is not serializable.
    const result = send.call(this, message, ...rest);
    const handleMessage = messageHandlers.get(message?.type);
    if (handleMessage && message.data && typeof message.data === 'object') handleMessage(message.data);
    return result;
  };
  channel.on('trigger', queueAction);
}

module.exports = { start };
