// Drives the dashboard in Chromium. test_dashboard_browser.c starts the apps and passes their addresses.
/* global Chart, document, getComputedStyle, innerWidth */
const assert = require('node:assert/strict');
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const { after, afterEach, before, beforeEach, test } = require('node:test');
const { chromium } = require('playwright-core');

const { DASHBOARD_URL, READ_ONLY_URL, SPARE_PORT, SHOP_PORT, MARKUP_NAME, BROKEN_FILE } = process.env;
const { SUPERVISED_PORT, UNSERVED_PORT } = process.env;
const ORIGIN = new URL(DASHBOARD_URL).origin;
const TAB_NAMES = ['Charts', 'Workers', 'Logs', 'Releases', 'Crashes', 'Stalls', 'Events', 'Settings'];

let browser, page, pageErrors;

function getApp(name) {
  return JSON.parse(execFileSync('drover', ['status', name, '--json'])).apps[0];
}

function getWorkerPids(name) {
  return getApp(name).workers.map((worker) => worker.pid);
}

async function requestShop(path) {
  assert.equal(await (await fetch(`http://127.0.0.1:${SHOP_PORT}${path}`)).text(), 'ok');
}

async function openPage(fragment) {
  await page.goto(DASHBOARD_URL);
  await page.getByRole('heading', { name: 'Apps', exact: true }).waitFor();
  await page.goto(`${ORIGIN}/#${fragment}`);
}

function clickButton(name, scope = page) {
  return scope.getByRole('button', { name, exact: true }).click();
}

function waitForText(text) {
  return page.getByText(text).first().waitFor();
}

async function confirmDialog(name) {
  await clickButton(name, page.getByRole('dialog'));
}

before(async () => {
  browser = await chromium.launch({
    executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
    args: ['--disable-gpu', '--disable-quic'],
  });
});

after(() => browser.close());

beforeEach(async () => {
  page = await browser.newPage({ colorScheme: 'light' });
  page.setDefaultTimeout(40_000);
  pageErrors = [];
  page.on('pageerror', (error) => pageErrors.push(error.stack));
  page.on('console', (message) => /Content Security|Trusted/.test(message.text()) && pageErrors.push(message.text()));
  page.on('request', (request) => new URL(request.url()).hostname !== '127.0.0.1' && pageErrors.push(request.url()));
});

afterEach(async () => {
  await page.close();
  assert.deepEqual(pageErrors, []);
});

test('page shows no data until it has a valid token', async () => {
  await page.goto(ORIGIN);
  await waitForText('A token is required');
  await page.getByLabel('Token or URL').fill('wrong');
  await page.keyboard.press('Enter');
  await waitForText('The token is not valid');
  assert.equal(await page.getByText('shop').count(), 0);
  await page.getByLabel('Token or URL').fill(DASHBOARD_URL);
  await page.keyboard.press('Enter');
  await waitForText('3 of 3 apps online');
});

test('URL keeps the filter across a refresh, and loses the token', async () => {
  await page.goto(DASHBOARD_URL);
  await page.getByRole('link', { name: 'files' }).first().waitFor();
  await page.keyboard.press('/');
  await page.keyboard.type('sho');
  await page.waitForURL(`${ORIGIN}/#/?filter=sho`);
  await page.reload();
  await page.locator('tbody tr').first().waitFor();
  assert.deepEqual(await page.locator('tbody a').allTextContents(), ['shop']);
});

test('markup in names and log lines stays text', async () => {
  await openPage('/');
  await page.locator('tbody').getByRole('link', { name: MARKUP_NAME }).click();
  await page.getByRole('heading', { name: MARKUP_NAME }).waitFor();
  await requestShop(`/log?text=${encodeURIComponent(MARKUP_NAME)}`);
  await page.goto(`${ORIGIN}/#/apps/shop/logs`);
  await page.locator('.log').getByText(MARKUP_NAME).waitFor();
  assert.equal(await page.locator('main img').count(), 0);
});

test('custom metrics are shown for each worker, as text', async () => {
  await openPage('/apps/shop');
  const row = page.locator('tr', { hasText: MARKUP_NAME });
  await row.locator('td').nth(2).waitFor();
  assert.deepEqual(await row.locator('td').allTextContents(), [MARKUP_NAME, '42 <i>carts</i>', '42 <i>carts</i>']);
  assert.equal(await page.locator('main :is(img, i)').count(), 0);
  await waitForText('Actions for drover trigger: purge');
});

test('plain program has charts of connections, CPU and memory, and a note on the rest', async (context) => {
  const [host, port] = getApp('files').listeners[0].bound.split(':');
  const socket = net.connect(port, host);
  context.after(() => socket.destroy());
  await openPage('/');
  for (const range of ['live', '15m']) {
    await page.goto(`${ORIGIN}/#/apps/files/charts?range=${range}`);
    await page.reload();
    await page.locator('.chart', { hasText: 'Connections' }).getByText('Open1').waitFor();
    await waitForText('drover does not see its requests');
    assert.deepEqual(await page.locator('.chart h2').allTextContents(), ['CPU', 'Memory', 'Connections']);
  }
});

test('stored charts can be limited to one slot', async () => {
  await openPage('/apps/shop/charts?range=15m');
  const response = page.waitForResponse(/series\?.*slot=1/);
  await page.getByLabel('Worker', { exact: true }).selectOption('Slot 1');
  assert.equal((await response).status(), 200);
  await page.reload();
  assert.equal(await page.getByLabel('Worker', { exact: true }).inputValue(), '1');
});

test('log follows new lines, and filters them by stream and pattern', async () => {
  await openPage('/apps/shop/logs');
  await requestShop('/log?text=order+17+shipped');
  await requestShop('/log?text=order+18+declined&level=error');
  await waitForText('order 17 shipped');
  await clickButton('stderr');
  await page.getByText('order 17 shipped').waitFor({ state: 'detached' });
  await waitForText('order 18 declined');
  await clickButton('All');
  await page.getByRole('searchbox').fill('1[0-7] ship');
  await page.waitForURL(/grep=/);
  await waitForText('1 line ·');
  assert.deepEqual(await page.locator('.log .message').allTextContents(), ['order 17 shipped']);
});

test('reload by keyboard shows its progress and verdict', async () => {
  const oldPids = getWorkerPids('shop');
  await openPage('/apps/shop');
  await page.locator('button.primary:not([aria-disabled])').focus();
  await page.keyboard.press('Enter');
  await waitForText('Reload in progress');
  await page.reload();
  await waitForText('Reload succeeded');
  assert.ok(getWorkerPids('shop').every((pid) => !oldPids.includes(pid)));
});

test('scale and rollback apply after their dialogs', async () => {
  execFileSync('drover', ['reload', 'shop', '--kill-timeout', '7s']);
  await openPage('/apps/shop/releases');
  await page.getByRole('button', { name: 'Roll back to release' }).first().click();
  await confirmDialog('Roll back');
  await waitForText('Rollback succeeded');
  assert.doesNotMatch(String(execFileSync('drover', ['describe', 'shop'])), /kill_timeout/);
  await clickButton('Scale');
  await page.getByRole('spinbutton').fill('3');
  await page.keyboard.press('Enter');
  await waitForText('Scale succeeded');
  assert.equal(getApp('shop').serving, 3);
});

test('stop, restart and a single-instance reload need a confirmation', async () => {
  const oldPids = getWorkerPids('files');
  await openPage('/apps/files');
  for (const name of ['Reload', 'Restart', 'Stop']) {
    await clickButton(name);
    await page.getByRole('dialog', { name: `${name} files?` }).waitFor();
    await page.keyboard.press('Escape');
  }
  assert.deepEqual(getWorkerPids('files'), oldPids);
  await clickButton('Stop');
  await confirmDialog('Stop');
  await waitForText('Stop succeeded');
  assert.equal(getApp('files').state, 'stopped');
  await clickButton('Start');
  await waitForText('Start succeeded');
  assert.equal(getApp('files').state, 'online');
});

test('crash appears on the overview, and links to its cause', async () => {
  await openPage('/');
  await requestShop('/crash');
  await page.locator('.summary li', { hasText: '1 crash in the last hour' }).getByRole('link').click();
  await page.getByRole('link', { name: 'Crashes' }).click();
  await page.locator('summary', { hasText: 'the cart has no items' }).waitFor();
});

test('stall is attributed to the function that blocked the loop', async () => {
  await openPage('/apps/shop/stalls');
  await requestShop('/block?ms=3000');
  await page.locator('summary', { hasText: 'renderInvoice' }).waitFor();
});

test('charts plot live and stored requests, and mark deploys and crashes', { timeout: 90_000 }, async () => {
  await openPage('/');
  const timer = setInterval(() => requestShop('/'), 100);
  try {
    for (const range of ['live', '15m']) {
      await page.goto(`${ORIGIN}/#/apps/shop/charts?range=${range}`);
      await page.locator(range === 'live' ? '#chart-cpu_percent' : '#chart-latency_p50_ms').waitFor();
      const hasRequests = () =>
        Chart.getChart('chart-requests_per_second')?.data.datasets[0].data.some(({ y }) => y > 0);
      // waitForFunction uses eval, which the page's policy forbids.
      while (!(await page.evaluate(hasRequests))) await page.waitForResponse(/status/);
    }
  } finally {
    clearInterval(timer);
  }
  assert.match(await page.locator('#chart-memory_bytes').getAttribute('aria-label'), /Deploy.*Rollback.*Crash/);
});

test('reload of a broken release shows its stderr, and keeps the workers', async () => {
  const oldPids = getWorkerPids('shop');
  fs.writeFileSync(BROKEN_FILE, '');
  await openPage('/apps/shop');
  await clickButton('Reload');
  await waitForText('Reload failed');
  fs.rmSync(BROKEN_FILE);
  assert.match(await page.locator('.operation pre').textContent(), /this release is broken/);
  assert.deepEqual(getWorkerPids('shop'), oldPids);
});

test('every tab fits a phone, and the chosen theme survives a refresh', async () => {
  await page.setViewportSize({ width: 360, height: 740 });
  await openPage('/apps/shop');
  for (const name of TAB_NAMES) {
    await page.getByRole('link', { name, exact: true }).click();
    await page.locator('[aria-current]', { hasText: name }).waitFor();
    await page.getByText('Loading…').waitFor({ state: 'detached' });
    assert.equal(await page.getByText('The request failed').count(), 0, name);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
  }
  await clickButton('Dark theme');
  await page.reload();
  await waitForText('Environment values are never shown');
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).colorScheme), 'dark');
});

test('read-only page has no operations', async () => {
  await page.goto(READ_ONLY_URL);
  await page.locator('tbody').getByRole('link', { name: 'shop' }).click();
  await page.getByRole('link', { name: 'Releases' }).click();
  await waitForText('Restorable');
  assert.equal(await page.locator('main button').count(), 0);
});

test('page reports a lost connection, and recovers', async (context) => {
  async function startDashboard() {
    const child = spawn('drover', ['dashboard', '--listen', SPARE_PORT, '--token-file', 'token']);
    context.after(() => child.kill());
    const [output] = await once(child.stdout, 'data');
    return { child, url: String(output).trim() };
  }
  const first = await startDashboard();
  await page.goto(first.url);
  await page.getByRole('heading', { name: 'Apps', exact: true }).waitFor();
  first.child.kill();
  await page.getByRole('alert').getByText('does not respond').waitFor();
  await startDashboard();
  await page.getByRole('alert').waitFor({ state: 'detached' });
});

test('overview reports an address that no worker serves', async () => {
  const script = `const server = require('node:net').createServer().listen(${UNSERVED_PORT}, '127.0.0.1');
    process.on('SIGUSR2', () => server.close());
    setInterval(() => {}, 1000);`;
  fs.writeFileSync('shop/closing.js', script);
  execFileSync('drover', ['start', 'closing.js', '--cwd', 'shop', '--listen', `127.0.0.1:${UNSERVED_PORT}`]);
  process.kill(getWorkerPids('closing')[0], 'SIGUSR2');
  await openPage('/');
  await page.locator('.summary.bad li', { hasText: 'no worker listens on one of its addresses' }).waitFor();
});

test('supervised dashboard reloads itself, and its page stays usable', async () => {
  const command = `drover dashboard --listen ${SUPERVISED_PORT} --token-file ${process.cwd()}/token`;
  execFileSync('drover', ['start', command, '--cwd', 'shop', '--name', 'dashboard']);
  const [oldPid] = getWorkerPids('dashboard');
  await page.goto(`http://127.0.0.1:${SUPERVISED_PORT}/#token=${fs.readFileSync('token', 'utf8').trim()}`);
  await page.locator('tbody').getByRole('link', { name: 'dashboard' }).click();
  // The page gets no list of operations from the process that it replaces.
  await page.route('**/operations', (route) => route.fulfill({ json: [] }));
  await clickButton('Reload');
  await confirmDialog('Reload');
  await waitForText('The dashboard process restarted');
  assert.equal(await page.locator('button[aria-disabled]').count(), 0);
  assert.notEqual(getWorkerPids('dashboard')[0], oldPid);
});

test('failed job links to its runs', async () => {
  execFileSync('drover', ['start', 'sh -c "exit 3"', '--cwd', 'shop', '--name', 'job', '--schedule', '0 0 1 1 *']);
  execFileSync('drover', ['runJob', 'job']);
  await openPage('/');
  await page.locator('.summary li', { hasText: 'the last run failed' }).getByRole('link').click();
  await page.getByRole('cell', { name: 'exited with code 3' }).waitFor();
});

// This test ends the primary, so it is the last.
test('events, crashes and charts stay readable without apps and without a primary', async () => {
  await openPage('/');
  for (const [command, title, badge] of [
    [['delete', 'all'], 'No apps', 'Live'],
    [['kill'], 'No primary is running', 'No primary'],
  ]) {
    execFileSync('drover', command);
    await page.goto(`${ORIGIN}/#/`);
    await page.getByRole('heading', { name: title }).waitFor();
    await page.locator('.indicators').getByText(badge).waitFor();
    await page.locator('.events').getByRole('link', { name: 'shop' }).first().click();
    await page.locator('summary', { hasText: 'the cart has no items' }).waitFor();
    await page.locator('#chart-memory_bytes').waitFor();
  }
});
