// The field that finds things by text. What it finds joins the regions.

import { search } from "../actions.js";
import { h } from "../dom.js";
import { isSettled } from "../jobs.js";
import { can, failureOf, picture } from "../results.js";
import { state, update } from "../state.js";
import { failed } from "./parts.js";

export function searchForm() {
  if (!can("find")) return null;
  const searching = state.searching?.owner === state.sheet.photo ? state.searching : null;
  const failure = failureOf(searching);
  const onsubmit = (event) => {
    event.preventDefault();
    if (picture()) search();
  };
  return h(
    "form.search",
    { role: "search", onsubmit },
    h(
      "div.field",
      null,
      h("input", {
        id: "search",
        type: "text",
        dir: "auto",
        autocomplete: "off",
        enterkeyhint: "search",
        "aria-label": "Things to find",
        placeholder: "Find: a red car, dog",
        value: state.sought,
        oninput: ({ target }) => update({ sought: target.value, problem: "" }),
      }),
      h(
        "button.primary",
        { disabled: !picture() },
        searching && !isSettled(searching) ? "Finding…" : "Find",
      ),
    ),
    failure && failed(failure),
  );
}
