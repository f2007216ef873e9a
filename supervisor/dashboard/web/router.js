// The page's state is in the URL fragment, as in #/apps/web/logs?grep=timeout, so it survives a refresh.
import { requestRender } from './dom.js';

/** @returns {{ appName: string | null, tab: string, query: URLSearchParams }} */
export function getRoute() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const [, section, encodedName, tab] = path.split('/');
  let appName = section === 'apps' && encodedName ? encodedName : null;
  try {
    appName &&= decodeURIComponent(appName);
  } catch {
    // An invalid escape is shown as an unknown app.
  }
  return { appName, tab: tab || 'charts', query: new URLSearchParams(query) };
}

/**
 * @param {string} appName
 * @param {string} [tab]
 */
export function getAppUrl(appName, tab) {
  return `#/apps/${encodeURIComponent(appName)}${tab ? `/${tab}` : ''}`;
}

/**
 * Adds no history entry.
 * @param {string} name
 * @param {string} value an empty string removes the parameter
 */
export function setQueryParameter(name, value) {
  const { query } = getRoute();
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, '', `${location.hash.split('?')[0] || '#/'}${query.size ? `?${query}` : ''}`);
  requestRender();
}
