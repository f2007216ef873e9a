// A histogram of durations, with the layout of struct histogram in common/stats.h.
'use strict';

class Histogram {
  /** The buckets' upper bounds, in microseconds. @type {number[]} */
  static bounds = [];
  /** The count of each bucket, then the sum in microseconds. */
  values = new Float64Array(Histogram.bounds.length + 2);

  /** @param {number} ms */
  observe(ms) {
    const { bounds } = Histogram;
    const us = ms * 1000;
    let bucket = 0;
    while (bucket < bounds.length && us > bounds[bucket]) bucket++;
    this.values[bucket]++;
    this.values[bounds.length + 1] += us;
  }

  getValues() {
    return this.values;
  }
}

module.exports = Histogram;
