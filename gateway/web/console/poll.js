// Keeping one part of the console fresh.

import { change, state } from "./state.js";

/**
 * Reads over and over: one call at a time, and none while the tab is hidden.
 * @template T
 * @param {string} part What to call it when it fails.
 * @param {number | (() => number)} everyMs
 * @param {() => Promise<T>} read
 * @param {(answer: T) => void} take Not called with an answer about a market that has been left.
 * @returns {() => void} Asks for the next read at once.
 */
export function poll(part, everyMs, read, take) {
  let isWanted = false;
  let wake = () => {};
  const round = async () => {
    const market = state.market;
    try {
      const answer = await read();
      if (market === state.market) take(answer);
      state.faults.delete(part);
    } catch (error) {
      state.faults.set(part, /** @type {Error} */ (error).message);
    }
    change();
  };
  const loop = async () => {
    for (;;) {
      isWanted = false;
      if (!document.hidden) await round();
      await new Promise((resolve) => {
        wake = () => resolve(null);
        const pause = typeof everyMs === "number" ? everyMs : everyMs();
        setTimeout(wake, isWanted ? 0 : pause);
      });
    }
  };
  void loop();
  return () => {
    isWanted = true;
    wake();
  };
}
