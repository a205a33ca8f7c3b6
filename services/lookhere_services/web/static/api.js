// Calls to the HTTP API. See /openapi.json.

export class ApiError extends Error {
  constructor({ reason, field, message }) {
    super(field ? `${field}: ${message}` : message);
    this.reason = reason;
  }
}

export function setToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export async function call(name, body, signal) {
  const token = sessionStorage.getItem("token");
  let response;
  try {
    response = await fetch(`v1/${name}`, {
      method: body ? "POST" : "GET",
      headers: {
        "Content-Type": "application/json",
        ...(token && { Authorization: `Bearer ${token}` }),
      },
      body: body && JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError({ reason: "UNAVAILABLE", message: "The server cannot be reached." });
  }
  const content = await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (response.ok && content) return content;
  throw new ApiError(content?.error ?? { message: `The server answered ${response.status}.` });
}

// A photo's bytes are sent to each service once; after that its key stands in while it is cached.
export class Photo {
  #keys = {};

  constructor(base64) {
    this.data = base64;
  }

  static async read(file) {
    const url = await new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.onerror = () => reject(reader.error);
      reader.readAsDataURL(file);
    });
    return new Photo(url.split(",")[1] ?? "");
  }

  // Gives each item's caption or answer, or throws the first item's error.
  async send(name, body, signal) {
    const key = this.#keys[name];
    let reply;
    try {
      reply = await call(name, { ...body, image: key ? { key } : { data: this.data } }, signal);
    } catch (error) {
      if (!key || error.reason !== "IMAGE_NOT_CACHED") throw error;
      delete this.#keys[name];
      return this.send(name, body, signal);
    }
    this.#keys[name] = reply.receipt.image_key;
    const failed = reply.results.find((result) => result.error);
    if (failed) throw new ApiError(failed.error);
    return reply.results.map((result) => result[name]);
  }
}
