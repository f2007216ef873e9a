// Formats measurements and times for display.

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

const numberFormat = new Intl.NumberFormat('en', { maximumSignificantDigits: 3, notation: 'compact' });
const clockFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const dayFormat = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' });

/** @param {number} value */
export function formatNumber(value) {
  return numberFormat.format(Math.round(value * 100) / 100);
}

/** @param {number} percent */
export function formatPercent(percent) {
  return `${Number(percent.toFixed(percent < 10 ? 1 : 0))}%`;
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const exponent = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const value = bytes / 1024 ** exponent;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${['B', 'KB', 'MB', 'GB', 'TB'][exponent]}`;
}

/** @param {number} milliseconds */
export function formatLatency(milliseconds) {
  return milliseconds < 999.5 ? `${formatNumber(milliseconds)} ms` : `${formatNumber(milliseconds / 1000)} s`;
}

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m` : `${seconds}s`;
}

/** @param {number} epochMs */
export function formatClockTime(epochMs) {
  return clockFormat.format(epochMs);
}

/** @param {number} epochMs */
export function formatDay(epochMs) {
  return dayFormat.format(epochMs);
}

/** @param {number} epochMs */
export function formatDateTime(epochMs) {
  return `${formatDay(epochMs)}, ${formatClockTime(epochMs)}`;
}

/**
 * @param {number} count
 * @param {string} singular
 * @param {string} [plural]
 */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString('en')} ${count === 1 ? singular : plural}`;
}

/** @param {string} text */
export function capitalizeText(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
