// Evaluates a PM2 file for the CLI:  node ecosystem.js module|expression FILE
// The result is written to descriptor 3, because the evaluated file may print to stdout.
'use strict';

const fs = require('node:fs');
const { pathToFileURL } = require('node:url');
const vm = require('node:vm');

const RESULT_FD = 3;

/**
 * import() also loads CommonJS, whose exports become the default export.
 * @param {string} file
 * @returns {Promise<unknown>}
 */
async function loadModule(file) {
  const namespace = await import(pathToFileURL(file).href);
  const exported = await ('default' in namespace ? namespace.default : { ...namespace });
  // Transpiled CommonJS nests its default export one level deeper.
  return exported?.default ?? exported;
}

/**
 * @param {string} file
 * @returns {unknown}
 */
function loadExpression(file) {
  const text = fs.readFileSync(file, 'utf8').replace(/;\s*$/, '');
  return vm.runInThisContext(`(${text}\n)`, { filename: file });
}

/**
 * @param {unknown} error
 * @param {string} file
 * @returns {string}
 */
function describeError(error, file) {
  if (!(error instanceof Error)) return `it threw ${String(error)}`;
  const name = file.slice(file.lastIndexOf('/'));
  const frame = (error.stack ?? '').split('\n').find((line) => line.includes(`${name}:`));
  const line = frame?.slice(frame.indexOf(`${name}:`) + name.length).match(/^:(\d+)/);
  return `${line ? `line ${line[1]}: ` : ''}${error.name}: ${error.message.split('\n')[0]}`;
}

/**
 * @param {string} format
 * @param {string} file
 * @returns {Promise<string>}
 */
async function evaluateFile(format, file) {
  const originalEnvironment = { ...process.env };
  try {
    const content = format === 'module' ? await loadModule(file) : loadExpression(file);
    // A file that loads dotenv changes the environment that its apps inherit.
    const changedVariables = Object.entries(process.env).filter(([name, value]) => originalEnvironment[name] !== value);
    return JSON.stringify({ content, variables: Object.fromEntries(changedVariables) }, (_, value) =>
      typeof value === 'bigint' ? String(value) : value,
    );
  } catch (error) {
    return JSON.stringify({ error: describeError(error, file) });
  }
}

const [format = '', file = ''] = process.argv.slice(2);
evaluateFile(format, file).then((result) => {
  fs.writeFileSync(RESULT_FD, result);
  // The file's code may have left a timer or a connection open.
  process.exit(0);
});
