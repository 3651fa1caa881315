// Calls the API, once or every second.

import { useEffect, useRef, useState } from "./vendor/preact.js";

const PAUSE = 1000;
const READ_LIMIT = 4000; // /status answers within two seconds even when the database does not.
const ACTION_LIMIT = 30000;

const failure = (message, status) => Object.assign(new Error(message), { status });

export async function call(path, key, method = "GET") {
  // No key has such characters, and a browser would not even send them. They come from pasting curly quotes.
  if (/[^ -~]/.test(key)) throw failure("That key was refused.", 401);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const signal = AbortSignal.timeout(method === "GET" ? READ_LIMIT : ACTION_LIMIT);
  let response, body;
  try {
    response = await fetch(path, { method, headers, signal, cache: "no-store" });
    body = await (response.headers.get("Content-Type")?.includes("json") ? response.json() : response.text());
  } catch {
    throw failure("The server does not answer.");
  }
  if (response.ok) return body;
  // An error with no detail comes from a proxy whose server is gone.
  throw body.detail ? failure(body.detail, response.status) : failure("The server does not answer.");
}

// Gives { data, at, error, refresh }. After an error `data` is the last good answer, unless the key was refused.
// What was read for another `subject`, such as another key or node, is never given.
export function usePolling(subject, read) {
  const [state, setState] = useState({});
  const refresh = useRef();
  useEffect(() => {
    let [ended, asked, timer] = [false, 0];
    async function poll() {
      clearTimeout(timer);
      const turn = ++asked;
      const outcome = await read().then(
        (data) => ({ data, at: new Date(), error: null }),
        (error) => (error.status === 401 ? { error, data: null } : { error }),
      );
      if (ended || turn !== asked) return;
      setState((before) => ({ ...(before.subject === subject && before), subject, ...outcome }));
      timer = setTimeout(poll, PAUSE);
    }
    (refresh.current = poll)();
    return () => {
      ended = true;
      clearTimeout(timer);
    };
  }, [subject]);
  return { ...(state.subject === subject && state), refresh: () => refresh.current() };
}
