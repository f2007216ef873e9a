// Covers the cluster, signal and stdio APIs, as the process itself sees them.
const { execFileSync } = require('node:child_process');
const cluster = require('node:cluster');
const { once } = require('node:events');
const net = require('node:net');

const { allocatePort, listen, runScenarios } = require('./observe.js');

async function receiveSignal(signal) {
  const received = once(process, signal);
  process.kill(process.pid, signal);
  return received;
}

runScenarios({
  role: () => [cluster.isPrimary, cluster.isWorker, typeof cluster.fork, cluster.worker?.state],
  commandLine: () => [process.execArgv, process.argv.slice(1), require.main === module],
  nodeVariables: () => Object.keys(process.env).filter((name) => /^NODE_(OPTIONS|UNIQUE_ID|CHANNEL)/.test(name)),
  listenerCounts: () =>
    ['SIGTERM', 'SIGINT', 'message', 'uncaughtException', 'unhandledRejection', 'beforeExit'].map((event) =>
      process.listenerCount(event),
    ),
  async signals() {
    return [await receiveSignal('SIGUSR2'), await receiveSignal('SIGHUP'), await receiveSignal('SIGWINCH')];
  },
  signalMaskOfChild: () => `${execFileSync('grep', ['^Sig[BI]', '/proc/self/status'])}`,
  async descriptorsOfChild() {
    await listen(net.createServer(), allocatePort());
    return `${execFileSync('ls', ['/proc/self/fd'])}`;
  },
  terminals: () => [process.stdin, process.stdout, process.stderr].map(({ isTTY, fd }) => [isTTY, fd]),
  writeCallback: () => new Promise((resolve) => process.stderr.write('text\n', (error) => resolve(error ?? null))),
  writeByPath: () => require('node:fs').appendFileSync('/dev/stderr', 'text\n') ?? true,
  // It is last, because drover stops a worker that gets this signal.
  terminationSignal: () => receiveSignal('SIGTERM'),
});
