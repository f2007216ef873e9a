// Calls PM2's real client library. Usage: node client.js SCENARIO. It exits 1 if an assertion fails.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { setTimeout: sleep } = require('node:timers/promises');
const { promisify } = require('node:util');

const pm2 = require('pm2');

const script = `${__dirname}/app.js`;
const callPm2 = (method, ...args) => promisify(pm2[method]).call(pm2, ...args);
const listField = async (key) => (await callPm2('list')).map((record) => record[key] ?? record.pm2_env[key]);
const sendPacket = (id, topic, data) => callPm2('sendDataToProcessId', id, { topic, data });
const runDrover = (...args) => execFileSync('drover', args, { encoding: 'utf8' });

async function fetchGreeting() {
  const response = await fetch(`http://127.0.0.1:${process.env.PORT}`, { headers: { connection: 'close' } });
  return (await response.text()).split(' ')[1];
}

async function waitUntil(condition) {
  for (const deadline = Date.now() + 20000; !(await condition()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `timeout: ${condition}`);
  }
}

/** Returns an array to which each bus event is appended, with its name. */
async function collectEvents() {
  const events = [];
  const bus = await callPm2('launchBus');
  bus.on('*', (name, payload) => events.push({ name, ...payload }));
  await callPm2('list');
  return events;
}

const scenarios = {
  async manageApps() {
    const started = await callPm2('start', { script, name: 'web', instances: 3, env: { GREETING: 'one' } });
    assert.deepEqual(started.map(({ pm2_env: { pm_id: id, status } }) => [id, status]), [[0, 'online'], [1, 'online'], [2, 'online']]);
    assert.equal(await fetchGreeting(), 'one');
    const [first] = await callPm2('describe', 'web');
    assert.equal(first.pm2_env.exec_mode, 'cluster_mode');
    assert.equal(first.pm2_env.pm_exec_path, script);
    assert.ok(first.monit.memory > 0);
    assert.deepEqual(await callPm2('describe', 'missing'), []);

    assert.equal((await callPm2('restart', 'web')).length, 3);
    assert.deepEqual(await listField('restart_time'), [1, 1, 1]);
    await callPm2('restart', 1);
    assert.deepEqual(await listField('restart_time'), [1, 2, 1]);
    await callPm2('stop', 2);
    assert.deepEqual(await listField('status'), ['online', 'online', 'stopped']);
    assert.deepEqual((await callPm2('stop', 'web')).map(({ status }) => status), ['stopped', 'stopped', 'stopped']);
    await assert.rejects(sendPacket(0, 'log', 'text'), /offline/);
    await callPm2('start', 'web');
    assert.deepEqual(await listField('status'), ['online', 'online', 'online']);

    await callPm2('start', { script, name: 'web', instances: 3, args: 'added', env: { GREETING: 'two' } });
    assert.equal(await fetchGreeting(), 'two');
    assert.deepEqual((await listField('args'))[0], ['added']);
    await callPm2('scale', 'web', 2);
    assert.equal((await callPm2('list')).length, 2);
    await callPm2('scale', 'web', '+1');
    await callPm2('start', { script: 'sleep 100', name: 'shell', output: 'shell-1.log' });
    assert.equal((await listField('pm_out_log_path'))[3], `${process.cwd()}/shell-1.log`);
    runDrover('save');
    assert.equal((await callPm2('delete', 'all')).length, 4);
    assert.deepEqual(await callPm2('list'), []);
    await assert.rejects(callPm2('restart', 'web'), /not found/);
    await assert.rejects(callPm2('stop', 7), ({ message, msg }) => /id unknown/.test(message ?? msg));
    runDrover('resurrect');
    assert.equal(await fetchGreeting(), 'two');
  },

  async triggerAction() {
    const replies = await callPm2('trigger', 'web', 'greet', 'world');
    assert.deepEqual(replies.map(({ data }) => data.return), ['hello world', 'hello world']);
  },

  // Other calls on the same connection must not make a reload run twice.
  async reloadTwice() {
    const pollList = () => pm2.list(pollList);
    pollList();
    for (const count of [1, 2]) {
      process.env.GREETING = `release${count}`;
      assert.equal((await callPm2('reload', 'web', { updateEnv: true })).length, 4);
      assert.deepEqual(await listField('restart_time'), [count, count, count, count]);
      assert.equal(await fetchGreeting(), `release${count}`);
    }
    process.env.GREETING = 'broken';
    await assert.rejects(callPm2('reload', 'web', { updateEnv: true }), ({ message, msg }) => /the release is broken/.test(message ?? msg));
    assert.equal(await fetchGreeting(), 'release2');
  },

  async receiveEvents() {
    const events = await collectEvents();
    const findEvent = (name, predicate = () => true) => events.find((event) => event.name === name && predicate(event));
    const listProcessEvents = () => events.filter(({ name }) => name === 'process:event').map(({ event }) => event);
    async function expectProcessEvents(action, expected) {
      events.length = 0;
      await action();
      await waitUntil(() => listProcessEvents().includes(expected.at(-1)));
      assert.deepEqual(listProcessEvents(), expected);
    }
    const process = { pm_id: 0, name: 'web', namespace: 'default' };
    await expectProcessEvents(() => callPm2('start', { script, name: 'web', instances: 1, exec_mode: 'cluster' }), ['start', 'online']);
    await waitUntil(() => findEvent('log:out', ({ data }) => data === 'booted\n'));

    assert.deepEqual(await sendPacket(0, 'log', 'é'), { success: true, data: { id: 0, topic: 'log', data: 'é' } });
    await waitUntil(() => findEvent('log:out', ({ data }) => data === 'out é\n') && findEvent('log:err'));
    assert.deepEqual(findEvent('log:err').process, process);
    await sendPacket(0, 'send', { type: 'order:paid', data: { total: 3 } });
    await sendPacket(0, 'send', { text: 'untyped' });
    await waitUntil(() => findEvent('process:msg', ({ raw }) => raw?.text === 'untyped'));
    assert.deepEqual(findEvent('order:paid').data, { total: 3 });
    assert.deepEqual(findEvent('order:paid').process, process);

    assert.equal((await listField('axm_monitor'))[0].Orders.value, 5);
    await expectProcessEvents(() => sendPacket(0, 'throw', 'out of cheese'), ['exit', 'online']);
    assert.equal(findEvent('process:exception').data.message, 'out of cheese');
    assert.match(findEvent('process:exception').data.stack, /app\.js/);
    await expectProcessEvents(() => callPm2('restart', 'web'), ['exit', 'restart', 'online']);
    await expectProcessEvents(() => callPm2('stop', 'web'), ['exit', 'stop']);
    await expectProcessEvents(() => callPm2('delete', 'web'), ['delete']);
  },

  async surviveRestartsOfPrimary() {
    const events = await collectEvents();
    const getPrimaryPid = () => JSON.parse(runDrover('ping', '--json')).pid;
    const faults = [() => runDrover('upgrade'), () => process.kill(getPrimaryPid(), 'SIGKILL')];
    for (const [index, injectFault] of faults.entries()) {
      injectFault();
      assert.deepEqual(await listField('status'), ['online']);
      await waitUntil(async () => {
        await sendPacket(0, 'send', { index });
        return events.some(({ raw }) => raw?.index === index);
      });
    }
    runDrover('kill');
    await waitUntil(() => events.some(({ name }) => name === 'pm2:kill'));
  },
};

callPm2('connect')
  .then(scenarios[process.argv[2]])
  .then(
    () => process.exit(0),
    (error) => {
      console.error(error);
      process.exit(1);
    },
  );
