// The buttons that operate on an app, their confirmation dialogs, and the progress of operations.
import { getAppPath, refreshResources, sendRequest, useResource } from './api.js';
import { getSeverity } from './components.js';
import { createElement, requestRender } from './dom.js';
import { MINUTE_MS, capitalizeText, formatCount, formatLatency } from './format.js';
import { getServerTime } from './live_data.js';

/** @import { Content } from './dom.js' */

const MAX_WORKERS = 4096;
const RUNNING_INTERVAL_MS = 250;
const IDLE_INTERVAL_MS = 3000;
const LISTING_TIMEOUT_MS = 8000;
const RESULT_DISPLAY_MS = 5 * MINUTE_MS;
const DISMISSED_STORAGE_KEY = 'drover-dismissed-operation';

/** The latest operation that this page requested, until the list of operations includes it. @type {Operation | undefined} */
let requestedOperation;
let hadRunningOperation = false;

/**
 * @param {AppStatus} app
 * @param {string} action
 * @param {object} parameters
 */
async function startOperation(app, action, parameters = {}) {
  const started = getServerTime();
  requestedOperation = { id: 0, app: app.name, action, state: 'running', output: '', started, ended: null };
  requestRender();
  try {
    requestedOperation = await sendRequest(getAppPath(app.name, action), parameters);
  } catch (error) {
    const output = /** @type {Error} */ (error).message;
    requestedOperation = { id: 0, app: app.name, action, state: 'failed', output, started, ended: started };
  }
  refreshResources();
  requestRender();
}

/**
 * Shows a modal dialog, and calls `onConfirm` if it is submitted.
 * @param {{ title: string, body: Content, confirmText: string, isDestructive?: boolean }} options
 * @param {(form: FormData) => void} onConfirm
 */
function showDialog({ title, body, confirmText, isDestructive }, onConfirm) {
  const buttons = createElement(
    'div.actions',
    {},
    createElement('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel'),
    createElement(`button.${isDestructive ? 'danger' : 'primary'}`, {}, confirmText),
  );
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    onConfirm(new FormData(/** @type {HTMLFormElement} */ (event.target)));
    dialog.close();
  };
  const form = createElement('form', { onsubmit }, createElement('h2', { id: 'dialog-title' }, title), body, buttons);
  const dialog = /** @type {HTMLDialogElement} */ (
    createElement('dialog', { 'aria-labelledby': 'dialog-title', onclose: () => dialog.remove() }, form)
  );
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {AppStatus} app
 * @param {string} action
 * @param {string} consequence
 */
function confirmOperation(app, action, consequence) {
  const confirmText = capitalizeText(action);
  const body = createElement('p', {}, consequence);
  showDialog({ title: `${confirmText} ${app.name}?`, body, confirmText, isDestructive: true }, () =>
    startOperation(app, action),
  );
}

const SINGLE_INSTANCE_WARNING =
  'This app is single-instance: its process stops before the new one starts, and connections wait meanwhile.';

/** @param {AppStatus} app */
function showScaleDialog(app) {
  const input = createElement('input', {
    type: 'number',
    name: 'workers',
    min: 1,
    max: MAX_WORKERS,
    value: app.count,
    required: true,
  });
  const body = [
    createElement(
      'p',
      {},
      `It has ${formatCount(app.count, 'worker')}. Workers that are removed finish their requests first.`,
    ),
    createElement('label', {}, 'Workers', input),
  ];
  showDialog({ title: `Scale ${app.name}`, body, confirmText: 'Scale' }, (form) =>
    startOperation(app, 'scale', { workers: Number(form.get('workers')) }),
  );
}

/**
 * @param {AppStatus} app
 * @param {number} [release] by default, the previous good release
 */
export function confirmRollback(app, release) {
  const target = release ? `release ${release}` : 'the previous good release';
  const body = createElement(
    'p',
    {},
    `The workers are replaced, as in a reload, with ones that run ${target}. A single-instance app stops first.`,
  );
  showDialog({ title: `Roll back ${app.name}?`, body, confirmText: 'Roll back' }, () =>
    startOperation(app, 'rollback', { release }),
  );
}

/**
 * Returns the latest operation on `app`, if there is one.
 * @param {AppStatus} app
 * @returns {Operation | undefined}
 */
export function useLatestOperation(app) {
  const isPolledOften = hadRunningOperation || requestedOperation?.state === 'running';
  /** @type {Operation[]} */
  const operations = useResource('operations', isPolledOften ? RUNNING_INTERVAL_MS : IDLE_INTERVAL_MS).data ?? [];
  if (operations.some(({ id }) => id === requestedOperation?.id)) requestedOperation = undefined;
  // A supervised dashboard that reloads itself loses its list of operations.
  if (
    requestedOperation?.id &&
    !requestedOperation.ended &&
    getServerTime() - requestedOperation.started > LISTING_TIMEOUT_MS
  ) {
    const output = 'The dashboard process restarted. The Events tab shows the result.';
    requestedOperation = { ...requestedOperation, state: 'submitted', output, ended: requestedOperation.started };
  }
  const operation =
    requestedOperation?.app === app.name ? requestedOperation : operations.find((other) => other.app === app.name);
  const isRunning = operation?.state === 'running';
  if (hadRunningOperation !== isRunning) refreshResources();
  hadRunningOperation = isRunning;
  return operation;
}

/**
 * @param {AppStatus} app
 * @param {AppDetails | undefined} details
 * @param {Operation | undefined} operation
 */
export function createOperationButtons(app, details, operation) {
  const isRunning = operation?.state === 'running';
  /** @type {(selector: string, text: string, onclick: () => unknown, isDisabled?: boolean) => Element} */
  const createButton = (selector, text, onclick, isDisabled = isRunning) =>
    // aria-disabled, unlike disabled, keeps the keyboard focus on the button.
    createElement(selector, { 'aria-disabled': isDisabled && 'true', onclick: () => isDisabled || onclick() }, text);
  const reloadApp = () =>
    details?.single_instance ? confirmOperation(app, 'reload', SINGLE_INSTANCE_WARNING) : startOperation(app, 'reload');
  const restartApp = () =>
    confirmOperation(app, 'restart', 'Every worker stops before the new ones start, and none is kept for a rollback.');
  const stopApp = () =>
    confirmOperation(
      app,
      'stop',
      'The workers finish their requests and exit. New connections are refused until the app is started.',
    );
  const rollbackButton = createButton('button', 'Roll back', () => confirmRollback(app));
  const buttons = ['stopped', 'errored'].includes(app.state)
    ? [createButton('button.primary', 'Start', () => startOperation(app, 'start')), rollbackButton]
    : [
        createButton('button.primary', 'Reload', reloadApp, isRunning || !details),
        createButton('button', 'Restart', restartApp),
        !app.job && createButton('button', 'Scale', () => showScaleDialog(app)),
        rollbackButton,
        createButton('button.destructive', 'Stop', stopApp, false),
      ];
  return createElement('div.actions', {}, buttons);
}

/** @param {Operation | undefined} operation */
export function createOperationPanel(operation) {
  if (!operation) return null;
  const { id, action, state, output, started, ended } = operation;
  const key = `${id} ${started}`;
  if (ended && (getServerTime() - ended > RESULT_DISPLAY_MS || sessionStorage.getItem(DISMISSED_STORAGE_KEY) === key))
    return null;
  const dismissResult = () => {
    if (operation === requestedOperation) requestedOperation = undefined;
    else sessionStorage.setItem(DISMISSED_STORAGE_KEY, key);
    requestRender();
  };
  const header = createElement(
    'header',
    {},
    !ended && createElement('span.spinner'),
    createElement('h2', { role: 'status' }, `${capitalizeText(action)} ${ended ? state : 'in progress'}`),
    ended && ended > started && createElement('span.muted', {}, `after ${formatLatency(ended - started)}`),
    ended && createElement('button', { onclick: dismissResult }, 'Dismiss'),
  );
  return createElement(
    `section.operation.${getSeverity(state)}`,
    { 'data-key': 'operation' },
    header,
    output && createElement('pre', { tabindex: 0 }, output.trimEnd()),
  );
}
