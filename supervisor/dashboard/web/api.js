// The client of /api/v1: the token, requests, and resources that are polled while the page shows them.
import { requestRender } from './dom.js';

const TOKEN_STORAGE_KEY = 'drover-token';
const REQUEST_TIMEOUT_MS = 35_000;
const RETRY_INTERVAL_MS = 2000;
const POLL_CHECK_INTERVAL_MS = 250;

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status the HTTP status, or 0 if there was no response
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @template T
 * @typedef {object} Resource
 * @property {T} [data] the latest successful response
 * @property {ApiError} [error] the latest request's failure
 */

/** @type {Map<string, Resource<any> & { intervalMs: number, nextPollAt: number, isUsed: boolean }>} */
const resources = new Map();

/** @param {string} token */
export function setToken(token) {
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
  resources.clear();
}

export function hasToken() {
  return Boolean(localStorage.getItem(TOKEN_STORAGE_KEY));
}

/**
 * @param {string} appName
 * @param {string} [resourceName]
 * @param {Record<string, string | number | null>} [parameters] empty values are omitted
 */
export function getAppPath(appName, resourceName, parameters = {}) {
  const query = Object.entries(parameters)
    .filter(([, value]) => value !== '' && value !== null)
    .map(([name, value]) => `${name}=${encodeURIComponent(String(value))}`)
    .join('&');
  return `apps/${encodeURIComponent(appName)}${resourceName ? `/${resourceName}` : ''}${query && `?${query}`}`;
}

/**
 * @param {string} path relative to /api/v1/
 * @param {object} [body] if given, the request is a POST
 * @returns {Promise<any>} rejects with an ApiError
 */
export async function sendRequest(path, body) {
  let response, json;
  try {
    response = await fetch(`api/v1/${path}`, {
      method: body ? 'POST' : 'GET',
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${encodeURI(localStorage.getItem(TOKEN_STORAGE_KEY) ?? '')}` },
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    json = await response.json();
  } catch {
    throw new ApiError('The dashboard process does not respond', 0);
  }
  if (!response.ok) throw new ApiError(json.error, response.status);
  return json;
}

/** @param {string} path */
async function pollResource(path) {
  const resource = resources.get(path);
  if (!resource || performance.now() < resource.nextPollAt) return;
  resource.nextPollAt = Infinity;
  const startedAt = performance.now();
  try {
    resource.data = await sendRequest(path);
    resource.error = undefined;
  } catch (error) {
    resource.error = /** @type {ApiError} */ (error);
  }
  // A slow query is repeated less often, so that one page keeps the server busy for at most half of the time.
  const delayMs = Math.max(resource.intervalMs, performance.now() - startedAt);
  resource.nextPollAt = performance.now() + (resource.error?.status === 0 ? RETRY_INTERVAL_MS : delayMs);
  requestRender();
}

/**
 * Returns the current state of `path`, which is polled for as long as each render calls this function.
 * @param {string} path
 * @param {number} intervalMs
 * @returns {Resource<any>}
 */
export function useResource(path, intervalMs) {
  const resource = resources.get(path) ?? { intervalMs, nextPollAt: 0, isUsed: true };
  resource.isUsed = true;
  resource.intervalMs = intervalMs;
  if (!resources.has(path)) {
    resources.set(path, resource);
    pollResource(path);
  }
  return resource;
}

/** Call it after each render. */
export function releaseUnusedResources() {
  for (const [path, resource] of resources) {
    if (!resource.isUsed) resources.delete(path);
    resource.isUsed = false;
  }
}

function pollDueResources() {
  if (document.hidden) return;
  for (const path of resources.keys()) pollResource(path);
}

export function refreshResources() {
  for (const resource of resources.values()) if (resource.nextPollAt !== Infinity) resource.nextPollAt = 0;
  pollDueResources();
}

setInterval(pollDueResources, POLL_CHECK_INTERVAL_MS);
