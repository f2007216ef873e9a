// Builds DOM trees and patches the page with them. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | number | false | null | undefined | Content[]} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const HANDLER_NAMES = ['onclick', 'oninput', 'onchange', 'onscroll', 'onsubmit'];
const SVG_TAGS = new Set(['svg', 'path', 'polyline', 'polygon']);

/**
 * @param {string} selector a tag, optionally followed by classes, as in `td.number`
 * @param {Attributes} attributes `false`, `null` and `undefined` omit an attribute
 * @param {Content[]} children
 * @returns {Element}
 */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split('.');
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  element.classList.add(...classNames.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, '');
    else if (value || value === 0 || value === '') element.setAttribute(name, String(value));
  }
  for (const child of /** @type {unknown[]} */ (children).flat(Infinity))
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  return element;
}

/**
 * @param {Element} current
 * @param {Element} next
 */
function patchElement(current, next) {
  // The chart library adds attributes to a canvas, and the user controls `open`.
  for (const name of current instanceof HTMLCanvasElement ? [] : current.getAttributeNames())
    if (name !== 'open' && !next.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of next.attributes)
    if (name !== 'open' && current.getAttribute(name) !== value) current.setAttribute(name, value);
  for (const name of HANDLER_NAMES) Reflect.set(current, name, Reflect.get(next, name));
  const value = Reflect.get(next, 'value');
  patchChildren(current, [...next.childNodes]);
  if (current.matches('input, select') && current !== document.activeElement) Reflect.set(current, 'value', value);
}

/** @param {Node} node */
function getKey(node) {
  return node instanceof Element ? node.getAttribute('data-key') : null;
}

/**
 * Makes the children of `parent` equal to `nextNodes`. Existing nodes are reused, by `data-key` or else by
 * index, which preserves focus, text selection and scroll offsets.
 * @param {Element} parent
 * @param {Node[]} nextNodes
 */
export function patchChildren(parent, nextNodes) {
  const nextKeys = new Set(nextNodes.map(getKey));
  /** @type {Map<string, Node>} */
  const nodesByKey = new Map();
  for (const node of [...parent.childNodes]) {
    const key = getKey(node);
    if (key !== null && nextKeys.has(key)) nodesByKey.set(key, node);
    else if (key !== null) node.remove();
  }
  nextNodes.forEach((next, index) => {
    const nodeAtIndex = parent.childNodes[index] ?? null;
    const key = getKey(next);
    const current = key === null ? nodeAtIndex : nodesByKey.get(key);
    if (key !== null) nodesByKey.delete(key);
    if (!current || current.nodeName !== next.nodeName || getKey(current) !== key) {
      if (nodeAtIndex && key === null && getKey(nodeAtIndex) === null) nodeAtIndex.replaceWith(next);
      else parent.insertBefore(next, nodeAtIndex);
      return;
    }
    if (current !== nodeAtIndex) parent.insertBefore(current, nodeAtIndex);
    if (current instanceof Element && next instanceof Element) patchElement(current, next);
    else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > nextNodes.length) parent.lastChild?.remove();
}

/** @type {(() => void)[]} */
let afterRenderCallbacks = [];
let isRenderScheduled = false;
let renderPage = () => {};

/** @param {() => void} render */
export function setRenderFunction(render) {
  renderPage = render;
}

export function requestRender() {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  queueMicrotask(() => {
    isRenderScheduled = false;
    afterRenderCallbacks = [];
    renderPage();
    for (const callback of afterRenderCallbacks) callback();
  });
}

/**
 * Calls `callback` once the render in progress has patched the page.
 * @param {() => void} callback
 */
export function runAfterRender(callback) {
  afterRenderCallbacks.push(callback);
}
