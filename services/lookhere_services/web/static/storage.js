// The photos that this browser keeps, in IndexedDB. Any call may be refused, or find the disk full.
//
// Version 1 has two stores. "summaries" has one small record for each photo, for the list. "parts"
// has the rest under [photo's id, part's name], so that a large part is written only once.

const VERSION = 1;
let opening;

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error);
  });

async function open() {
  const request = indexedDB.open("lookhere", VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("summaries", { keyPath: "id" });
    request.result.createObjectStore("parts", { keyPath: ["id", "name"] });
  };
  const database = await finished(request);
  database.onversionchange = () => database.close(); // or a newer page would wait for this one
  return database;
}

async function read(store, range) {
  const database = await (opening ??= open());
  return finished(database.transaction(store).objectStore(store).getAll(range));
}

// All of `change` happens, or none of it.
async function write(change) {
  const database = await (opening ??= open());
  const transaction = database.transaction(["summaries", "parts"], "readwrite");
  change(transaction.objectStore("summaries"), transaction.objectStore("parts"));
  transaction.commit(); // now, in case the page is about to close
  return finished(transaction);
}

// An array sorts after every string.
const partsOf = (id) => IDBKeyRange.bound([id], [id, []]);

export const readSummaries = () => read("summaries");

// The parts by name: none, if the photo is not kept.
export async function readParts(id) {
  const parts = await read("parts", partsOf(id));
  return Object.fromEntries(parts.map(({ name, value }) => [name, value]));
}

export const writePhoto = (summary, changedParts) =>
  write((summaries, parts) => {
    summaries.put(summary);
    for (const [name, value] of changedParts) parts.put({ id: summary.id, name, value });
  });

export const erasePhoto = (id) =>
  write((summaries, parts) => {
    summaries.delete(id);
    parts.delete(partsOf(id));
  });
