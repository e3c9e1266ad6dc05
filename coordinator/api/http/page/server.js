// The page's calls to its server. The API key is kept only in this module's variable, and is sent
// only in a header.

const POLL_TIMEOUT_MS = 10_000;

let apiKey = "";

// An answer whose HTTP status is not 200, or the error event that ends a stream.
export class ServerError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function setApiKey(key) {
  apiKey = key;
}

async function call(path, options) {
  const headers = { ...options.headers, ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  // A proxy's own errors are not JSON.
  const body = await response.json().catch(() => null);
  throw new ServerError(response.status, body?.error?.message ?? `HTTP ${response.status}`);
}

export async function getText(path) {
  return (await call(path, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).text();
}

// Yields the chunks of a streamed chat completion. It throws if the stream ends in an error, or
// breaks off, or if `signal` aborts it.
export async function* streamChat(messages, signal) {
  const response = await call("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ messages, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  while (true) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the stream has no end");
    const lines = (unfinishedLine + value).split("\n");
    unfinishedLine = lines.pop();
    // The other lines are blank, or keep-alives.
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const data = line.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ServerError(chunk.error.code, chunk.error.message);
      yield chunk;
    }
  }
}
