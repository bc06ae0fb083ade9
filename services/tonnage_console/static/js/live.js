// Keeps current the answers that the screen reads, for as long as it reads them and is visible.

import { parameter } from "./address.js";
import { ask } from "./api.js";

// Slow answers are asked for less often, so that no viewer keeps the cluster busy for long. The quicker of
// the last two counts, since one alone may have waited for a takeover.
const REST_FACTOR = 8;
const MAX_REST_MS = 60_000;
const RETRY_MS = 2000;
const LATE_MS = 10_000;
// A question that changes with each letter typed is sent once the typing pauses.
const TYPING_MS = 150;

const readings = new Map();
let wanted = new Set();
let onChange = () => {};

/** One question, with its latest `data`, its latest `failure`, and the time of its last answer. */
class Reading {
  data = null;
  failure = null;
  answeredAt = null;
  // `data` answers an earlier form of the question.
  isOutdated = false;
  // `data` should have been replaced by now, but the request has neither an answer nor a failure.
  isLate = false;
  #tookBefore = 0;
  #etag = null;
  #timer = null;
  #request = null;

  constructor(address, body, seconds) {
    Object.assign(this, { address, body, seconds });
  }

  askIn(milliseconds) {
    this.stop();
    this.#timer = setTimeout(() => this.#ask(), milliseconds);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#request?.abort();
  }

  async #ask() {
    if (document.hidden && this.answeredAt) return;
    const { signal } = (this.#request = new AbortController());
    const began = performance.now();
    this.#timer = setTimeout(() => this.#markLate(), LATE_MS);
    const outcome = await ask(this.address, { body: this.body, etag: this.#etag, signal }).catch(
      (error) => error,
    );
    if (signal.aborted) return;
    const took = performance.now() - began;
    const rest = Math.min(REST_FACTOR * Math.min(took, this.#tookBefore), MAX_REST_MS);
    const isNews = outcome !== null || this.failure !== null || this.isLate;
    [this.#tookBefore, this.isLate] = [took, false];
    if (outcome instanceof Error) this.#fail(outcome);
    else this.#succeed(outcome);
    if (this.failure?.isOutage) this.askIn(Math.max(RETRY_MS, rest / REST_FACTOR));
    else this.askIn(Math.max(1000 * this.seconds, rest));
    if (isNews) onChange();
  }

  #markLate() {
    if (this.isOutdated) [this.data, this.isOutdated] = [null, false];
    this.isLate = this.data !== null;
    onChange();
  }

  #succeed(answer) {
    if (answer) [this.data, this.#etag] = [answer.data, answer.etag];
    [this.failure, this.isOutdated, this.answeredAt] = [null, false, new Date()];
  }

  #fail(failure) {
    this.failure = failure;
    if (this.isOutdated || !failure.isOutage) [this.data, this.#etag, this.isOutdated] = [null, null, false];
  }
}

/**
 * Return the reading of `address`, which is asked again every `seconds`. Call it while drawing.
 *
 * When the question under one `name` changes, its last answer stays until the new one comes.
 */
export function read(name, address, { seconds = 2, body } = {}) {
  const key = `${parameter("ns")} ${name}`;
  const earlier = readings.get(key);
  wanted.add(key);
  if (earlier?.address === address && earlier.body === body) return earlier;
  const reading = new Reading(address, body, seconds);
  earlier?.stop();
  if (earlier?.data) Object.assign(reading, { data: earlier.data, isOutdated: true });
  reading.askIn(earlier ? TYPING_MS : 0);
  readings.set(key, reading);
  return reading;
}

/** Stop the readings that were not read since the last call, and return the others. */
export function settle() {
  for (const [key, reading] of readings) {
    if (wanted.has(key)) continue;
    reading.stop();
    readings.delete(key);
  }
  wanted = new Set();
  return [...readings.values()];
}

/** Ask every question again now. */
export function refresh() {
  readings.forEach((reading) => reading.askIn(0));
}

/** Call `listener` whenever a reading changes. */
export function watchReadings(listener) {
  onChange = listener;
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}
