// Calls to the HTTP API. See /openapi.json.

// `reason`, `field` and `message` are the API's; the page adds a few reasons of its own.
export class Failure extends Error {
  constructor({ reason, field = "", message = "" }) {
    super(message);
    Object.assign(this, { reason, field });
  }
}

const THUMBNAIL_SIDE = 128;
const FILES = ["samples", "settings"];
const LISTS = { caption: "targets", answer: "questions", segment: "regions" };
const imageKeys = new WeakMap(); // for each photo, by route: every service has its own cache

export const takesList = (route) => route in LISTS;
export const setToken = (token) => sessionStorage.setItem("token", token);
const storedToken = () => sessionStorage.getItem("token");
export const hasToken = () => Boolean(storedToken());

// One request for all the items. Gives { value } or { error } for each.
export async function send(route, photo, items, signal) {
  if (route === "info") return [{ value: await call("v1/info", null, signal) }];
  if (FILES.includes(route)) return [{ value: await call(`${route}.json`, null, signal) }];
  if (route === "preview") return [{ value: await preview(photo, items[0], signal) }];
  if (["describe", "find", "ask"].includes(route)) {
    return [{ value: await withImage(route, photo, items[0], signal) }];
  }
  if (route === "warm") return [{ value: await withImage("segment", photo, {}, signal) }];
  // A zoom window is cut from the file, which a key cannot stand in for.
  const needsFile = items.some((item) => item.zoom);
  const body = { [LISTS[route]]: items, return_attention: route === "answer" || undefined };
  const reply = await withImage(route, photo, body, signal, !needsFile);
  return reply.results.map((result) =>
    result.error ? { error: new Failure(result.error) } : { value: result[route] ?? result },
  );
}

async function preview(photo, { limit }, signal) {
  photo.file ??= await sampleFile(photo.url, signal);
  if (photo.file.size > limit) {
    const [size, most] = [photo.file.size, limit].map((bytes) => Math.ceil(bytes / 2 ** 20));
    const message = `is ${size} MB, and the most that can be opened is ${most} MB`;
    throw new Failure({ reason: "LIMIT_EXCEEDED", field: "image", message });
  }
  const reply = await call("v1/preview", { data: await base64(photo.file) }, signal);
  const { jpeg, width, height } = reply;
  return { url: `data:image/jpeg;base64,${jpeg}`, thumbnail: await shrunk(jpeg), width, height };
}

export async function fullSizeUrl(photo) {
  const { jpeg } = await call("v1/preview", { data: await base64(photo.file), full_size: true });
  return `data:image/jpeg;base64,${jpeg}`;
}

// The middle square of a picture, as a URL.
async function shrunk(jpeg) {
  const bytes = Uint8Array.from(atob(jpeg), (character) => character.charCodeAt(0));
  const image = await createImageBitmap(new Blob([bytes]));
  const scale = THUMBNAIL_SIDE / Math.min(image.width, image.height);
  const [width, height] = [image.width * scale, image.height * scale];
  const canvas = document.createElement("canvas");
  canvas.width = canvas.height = THUMBNAIL_SIDE;
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(image, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
  return canvas.toDataURL("image/jpeg");
}

async function sampleFile(url, signal) {
  const response = await reach(url, { signal });
  if (response.ok) return response.blob();
  throw new Failure({ reason: "INVALID_INPUT", field: "image", message: "is not on the server" });
}

async function withImage(route, photo, body, signal, mayUseKey = false) {
  const key = mayUseKey && imageKeys.get(photo)?.[route];
  const image = key ? { key } : { data: await base64(photo.file) };
  try {
    const reply = await call(`v1/${route}`, { ...body, image }, signal);
    imageKeys.set(photo, { ...imageKeys.get(photo), [route]: reply.receipt?.image_key });
    return reply;
  } catch (error) {
    if (key && error.reason === "IMAGE_NOT_CACHED") return withImage(route, photo, body, signal);
    throw error;
  }
}

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const token = storedToken();
  if (token) headers.Authorization = `Bearer ${token}`;
  const method = body ? "POST" : "GET";
  const response = await reach(path, {
    method,
    headers,
    signal,
    body: body && JSON.stringify(body),
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  // A late refusal says nothing of a token that was typed meanwhile.
  if (response.status === 401 && token !== storedToken()) return call(path, body, signal);
  throw new Failure(content?.error ?? { reason: response.status === 413 ? "REFUSED" : "OFFLINE" });
}

async function reach(url, options) {
  try {
    return await fetch(url, options);
  } catch {
    throw new Failure({ reason: "OFFLINE" });
  }
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.split(",").at(-1) : "");
    reader.onerror = () => reject(new Failure({ reason: "UNREADABLE" }));
    reader.readAsDataURL(file);
  });
}
