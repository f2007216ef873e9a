// The support code of the programs that test_node_differential runs. Each prints what it observes, and must
// print the same with and without drover. PORT is the first of PORT_COUNT reserved ports.
const { once } = require('node:events');
const { writeSync } = require('node:fs');
const net = require('node:net');

let nextPort = Number(process.env.PORT);
const allocatePort = () => nextPort++;

function observe(name, value) {
  writeSync(1, `observed ${name}: ${JSON.stringify(value)}\n`);
}

const describeError = ({ code, syscall, address, port, message }) => ({ code, syscall, address, port, message });

/** Resolves to `server` once it listens. */
async function listen(server, ...listenArguments) {
  await once(server.listen(...listenArguments), 'listening');
  return server;
}

/** Resolves to the address of a new server, or to its error. The server stays open. */
function tryListen(...listenArguments) {
  return listen(net.createServer(), ...listenArguments).then((server) => server.address(), describeError);
}

async function readText(stream) {
  let text = '';
  for await (const chunk of stream) text += chunk;
  return text;
}

/** Runs the functions in `scenarios` in order. The first server keeps the worker listening throughout. */
async function runScenarios(scenarios) {
  await listen(net.createServer(), allocatePort(), '127.0.0.1');
  for (const [name, scenario] of Object.entries(scenarios)) observe(name, await scenario());
  observe('end', true);
}

module.exports = { allocatePort, describeError, listen, tryListen, readText, runScenarios };
