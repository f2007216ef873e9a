// The entry point: the page's frame, the token, the color theme and the connection state.
import { hasToken, releaseUnusedResources, setToken, useResource } from './api.js';
import { createAppPage } from './app_page.js';
import { destroyDetachedCharts } from './charts.js';
import { createLoadingState, createNotice } from './components.js';
import { createElement, patchChildren, requestRender, setRenderFunction } from './dom.js';
import { capitalizeText, formatClockTime } from './format.js';
import { STATUS_INTERVAL_MS, recordStatusReport } from './live_data.js';
import { createOverviewPage } from './overview.js';
import { getRoute } from './router.js';

/** @import { Resource } from './api.js' */

const THEME_STORAGE_KEY = 'drover-theme';
const HTTP_UNAUTHORIZED = 401;
const darkThemeQuery = matchMedia('(prefers-color-scheme: dark)');

function getTheme() {
  return localStorage.getItem(THEME_STORAGE_KEY) ?? (darkThemeQuery.matches ? 'dark' : 'light');
}

/** Choosing the system's theme removes the override. */
function toggleTheme() {
  const theme = getTheme() === 'dark' ? 'light' : 'dark';
  if ((theme === 'dark') === darkThemeQuery.matches) localStorage.removeItem(THEME_STORAGE_KEY);
  else localStorage.setItem(THEME_STORAGE_KEY, theme);
  requestRender();
}

/**
 * @param {Resource<StatusReport>} status
 * @param {string | null} appName
 */
function createTopBar({ data: report, error }, appName) {
  const themeIcon = createElement(
    'svg',
    { viewBox: '0 0 20 20', 'aria-hidden': 'true' },
    createElement('path', {
      'fill-rule': 'evenodd',
      d: 'M10 2a8 8 0 1 0 0 16 8 8 0 0 0 0-16zm0 1.6a6.4 6.4 0 0 1 0 12.8z',
    }),
  );
  const faultText = error ? 'Disconnected' : !report?.primary && 'No primary';
  return createElement(
    'header.top-bar',
    { 'data-key': 'top-bar' },
    createElement('a.brand', { href: '#/' }, createElement('img', { src: 'icon.svg', alt: '' }), 'drover'),
    createElement(
      'nav.breadcrumbs',
      { 'aria-label': 'Breadcrumbs' },
      report && createElement('a', { href: '#/' }, report.host),
      report && appName && createElement('span', {}, appName),
    ),
    createElement(
      'div.indicators',
      {},
      report?.read_only && createElement('span.badge.neutral.count', {}, 'read-only'),
      report && createElement(`span.badge.${faultText ? 'bad' : 'good'}`, {}, faultText || 'Live'),
    ),
    createElement(
      'button.icon',
      {
        'aria-label': 'Dark theme',
        'aria-pressed': String(getTheme() === 'dark'),
        title: 'Switch the theme',
        onclick: toggleTheme,
      },
      themeIcon,
    ),
  );
}

function createTokenForm() {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const text = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('token'));
    setToken(text.trim().replace(/^.*#token=/, ''));
    requestRender();
  };
  return createElement(
    `form.card.token-form.${hasToken() ? 'invalid' : ''}`,
    { onsubmit },
    createElement('h1', {}, hasToken() ? 'The token is not valid' : 'A token is required'),
    createElement(
      'p',
      {},
      'Open the URL that ',
      createElement('code', {}, 'drover dashboard'),
      ' printed, or paste it here. The token changes at each start, unless ',
      createElement('code', {}, '--token-file'),
      ' is given.',
    ),
    createElement(
      'label',
      {},
      'Token or URL',
      createElement('input', { type: 'password', name: 'token', required: true, autocomplete: 'off' }),
    ),
    createElement('button.primary', {}, 'Open the dashboard'),
  );
}

/** @param {Resource<StatusReport>} status */
function createContent({ data: report, error }) {
  if (!report)
    return error
      ? createNotice('Disconnected', `${capitalizeText(error.message)}. Retrying…`)
      : createLoadingState();
  recordStatusReport(report);
  const { appName, tab, query } = getRoute();
  return appName ? createAppPage(report, appName, tab, query) : createOverviewPage(report, query);
}

/** @type {string | null} */
let renderedAppName = null;

function renderPage() {
  /** @type {Resource<StatusReport>} */
  const status = hasToken() ? useResource('status', STATUS_INTERVAL_MS) : {};
  const { appName } = getRoute();
  const root = /** @type {HTMLElement} */ (document.getElementById('root'));
  document.documentElement.dataset.theme = getTheme();
  document.title = [appName, status.data?.host, 'drover'].filter(Boolean).join(' · ');
  if (!hasToken() || status.error?.status === HTTP_UNAUTHORIZED) {
    // The form is not rendered again, which would clear what the user has typed.
    if (!root.querySelector('.token-form')) {
      patchChildren(root, [createTopBar({}, null), createElement('main', { 'data-key': 'token' }, createTokenForm())]);
      root.querySelector('input')?.focus();
    }
  } else {
    const { data: report, error } = status;
    const staleText =
      report &&
      error &&
      `${capitalizeText(error.message)}. The data is from ${formatClockTime(report.time)}. Retrying…`;
    const banner = staleText ? [createElement('div.banner', { 'data-key': 'banner', role: 'alert' }, staleText)] : [];
    const main = createElement(
      `main.stack.${staleText ? 'stale' : ''}`,
      { 'data-key': `page ${appName}`, tabindex: -1 },
      createContent(status),
    );
    patchChildren(root, [createTopBar(status, appName), ...banner, main]);
    if (appName !== renderedAppName) {
      root.querySelector('main')?.focus();
      scrollTo(0, 0);
    }
    renderedAppName = appName;
  }
  releaseUnusedResources();
  destroyDetachedCharts();
}

/** The token is removed from the URL, so that a copied link does not contain it. */
function handleUrlChange() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (token) {
    setToken(token);
    history.replaceState(null, '', '#/');
  }
  requestRender();
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const searchField = document.querySelector('input[type=search]');
  if (event.key !== '/' || event.target instanceof HTMLInputElement || !(searchField instanceof HTMLElement)) return;
  event.preventDefault();
  searchField.focus();
}

setRenderFunction(renderPage);
addEventListener('hashchange', handleUrlChange);
addEventListener('keydown', handleKeyDown);
darkThemeQuery.addEventListener('change', requestRender);
handleUrlChange();
