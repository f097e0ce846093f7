// The element's error type, and timeouts.

/** `code` is the key of a screen in the catalogue. */
export class CaptureError extends Error {
  constructor(code) {
    super(code);
    this.code = code;
  }
}

/** Settle like `promise`, or reject with the CaptureError `code` after `timeoutMs`. */
export function withTimeout(timeoutMs, code, promise) {
  let timer;
  const timeout = new Promise((_, reject) => (timer = setTimeout(() => reject(new CaptureError(code)), timeoutMs)));
  return Promise.race([promise, timeout]).finally(() => clearTimeout(timer));
}

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));
