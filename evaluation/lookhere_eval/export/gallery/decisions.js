// The reviewer's decisions. Each is stored alone, under its photo, that photo's labels and its
// region. So two tabs do not undo each other, and a new gallery of the same data finds them again.
class Decisions {
  #made = new Map();
  #history = [];

  // `onProblem` is told when the browser will not store them.
  constructor(regions, onProblem) {
    this.onProblem = onProblem;
    this.regions = new Map(regions.map((region) => [Decisions.keyOf(region), region]));
    this.#storing(() => {
      for (const key of this.regions.keys()) this.reload(key);
      const steps = JSON.parse(sessionStorage.getItem(location.pathname)) ?? [];
      this.#history = steps.filter((step) => step.every(([key]) => this.regions.has(key)));
    });
  }

  static keyOf({ photo, key }) {
    return `lookhere.1 ${photo.image_id} ${photo.image_hash} ${photo.labels_hash} ${key}`;
  }

  get count() {
    return this.#made.size;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  of(region) {
    return this.#made.get(Decisions.keyOf(region));
  }

  reload(key) {
    const stored = this.regions.has(key) && JSON.parse(localStorage.getItem(key));
    if (stored) this.#made.set(key, stored);
    else this.#made.delete(key);
  }

  // Pairs of a region and its decision, or null for none. One undo takes them all back.
  decide(pairs) {
    const keyed = pairs.map(([region, decision]) => [Decisions.keyOf(region), decision]);
    this.#history.push(keyed.map(([key]) => [key, this.#made.get(key) ?? null]));
    this.#put(keyed);
  }

  // Gives a region whose decision was taken back.
  undo() {
    const step = this.#history.pop();
    if (step) this.#put(step);
    return step && this.regions.get(step[0][0]);
  }

  // As `lookhere apply` reads them.
  asFile(head) {
    const decisions = [];
    for (const [key, { photo, id, was }] of this.regions) {
      if (!this.#made.has(key)) continue;
      const { image_id, file, image_hash, labels_hash } = photo;
      decisions.push({ file, annotation_id: id, was, ...this.#made.get(key), image_id, image_hash, labels_hash, key });
    }
    return JSON.stringify({ ...head, decisions }, null, 1);
  }

  // Gives how many of the file's decisions are about no region of this gallery.
  takeFrom(text, head) {
    const { kind, format_version, decisions } = JSON.parse(text);
    if (kind !== head.kind || format_version > head.format_version) throw new Error("no decisions");
    const known = decisions.filter(({ key }) => this.regions.has(key));
    const pairs = known.map(({ key, action, category, xywh }) => [this.regions.get(key), { action, category, xywh }]);
    if (pairs.length) this.decide(pairs);
    return decisions.length - known.length;
  }

  #put(keyed) {
    for (const [key, decision] of keyed) {
      if (decision) this.#made.set(key, decision);
      else this.#made.delete(key);
    }
    this.#storing(() => {
      for (const [key, decision] of keyed) {
        if (decision) localStorage.setItem(key, JSON.stringify(decision));
        else localStorage.removeItem(key);
      }
      sessionStorage.setItem(location.pathname, JSON.stringify(this.#history.slice(-200)));
    });
  }

  #storing(work) {
    try {
      work();
    } catch {
      this.onProblem("This browser does not keep your decisions. Download them before you leave the page.");
    }
  }
}
