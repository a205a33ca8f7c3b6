// The whole page: its header, and either the welcome or a photo with its panel.

import { showTab, signIn } from "../actions.js";
import { hasToken } from "../api.js";
import { h } from "../dom.js";
import { downloadJson, downloadPicture } from "../download.js";
import { outcome } from "../jobs.js";
import { goTo, openFiles, openPhoto } from "../photos.js";
import { failureOf, infoJob, picture, samplesJob } from "../results.js";
import { state, update } from "../state.js";
import { advanced } from "./advanced.js";
import { button, failed, icon, iconButton, roam } from "./parts.js";
import { questions } from "./questions.js";
import { recent, unkeptNote } from "./recent.js";
import { regions } from "./regions.js";
import { stage } from "./stage.js";

const TABS = {
  regions: ["Regions", regions],
  questions: ["Questions", questions],
  advanced: ["Advanced", advanced],
};
const browse = () => document.getElementById("file").click();

export const app = () => [
  header(),
  state.locked && tokenForm(),
  state.sheet.photo ? h("main.work", { key: "work" }, stage(), panel()) : welcome(),
  h("div.alerts", { role: "alert" }, alerts()),
  h("p.unseen", { id: "guidance", role: "status" }, state.guidance),
  h(
    "div.unseen",
    { role: "log", "aria-label": "Results as they come", "aria-live": "polite" },
    state.announcements.map(({ number, text }) => h("p", { key: number }, text)),
  ),
  h("input", {
    id: "file",
    type: "file",
    accept: "image/*,.heic,.heif,.avif,.tif,.tiff",
    hidden: true,
    onchange: ({ target }) => {
      openFiles([...target.files]);
      target.value = ""; // or the same file could not be chosen twice
    },
  }),
];

function header() {
  const { photo } = state.sheet;
  const brand = [h("img", { src: "icon.svg", alt: "" }), h("span", null, "lookhere")];
  const choose = (download) => () => {
    document.getElementById("downloads").hidePopover();
    download();
  };
  return h(
    "header",
    null,
    h(
      "h1",
      null,
      photo
        ? button(
            "button.brand",
            {
              onclick: () => goTo(null),
              title: "Your photos and the samples",
              "aria-label": "lookhere: your photos and the samples",
            },
            brand,
          )
        : h("span.brand", null, brand),
    ),
    h("span", { id: "file-name" }, photo?.name),
    photo
      ? [
          button("button.quiet", { onclick: browse }, icon("open"), "Open"),
          button(
            "button.quiet",
            { popovertarget: "downloads", disabled: !picture() },
            icon("download"),
            "Download",
          ),
          h(
            "div.menu",
            { id: "downloads", popover: "auto" },
            button(
              "button",
              { onclick: choose(downloadPicture) },
              "Picture",
              h("small", null, "The outlines and captions, as PNG"),
            ),
            button(
              "button",
              { onclick: choose(downloadJson) },
              "Data",
              h("small", null, "Boxes, masks, names and answers, as JSON"),
            ),
          ),
        ]
      : h("a", { href: "openapi.json" }, "API"),
  );
}

function alerts() {
  const away = !state.locked && failureOf(infoJob());
  return [
    away && h("div.alert", null, failed(away)),
    state.problem &&
      h(
        "div.alert",
        null,
        h("p", null, state.problem),
        iconButton("close", "Dismiss", { onclick: () => update({ problem: "" }) }),
      ),
  ];
}

function tokenForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value);
  };
  return h(
    "form.token",
    { onsubmit },
    h(
      "label",
      { for: "token" },
      hasToken() ? "That is not this server's token. Try another." : "This server needs its token.",
    ),
    h("input", { id: "token", type: "password", autocomplete: "off", required: true }),
    h("button.primary", null, "Use token"),
  );
}

function welcome() {
  const samples = outcome(samplesJob()).value ?? [];
  return h(
    "main.welcome",
    { id: "welcome", tabindex: -1 },
    h(
      "h2",
      null,
      "Point at anything in a photo.",
      h("br"),
      h("em", null, "Get its name and a caption."),
    ),
    h(
      "p.lead",
      null,
      "Click a thing, draw a box or ask a question. Every word shows where the model looked.",
    ),
    recent(),
    samples.length > 0 &&
      h(
        "section",
        { "aria-labelledby": "samples" },
        h("h3.eyebrow", { id: "samples" }, "Try a sample"),
        h(
          "ul.samples",
          null,
          samples.map(({ name, url, credit }) =>
            h(
              "li",
              null,
              button(
                "button",
                { onclick: () => openPhoto({ name, url }) },
                h("img", { src: url, alt: "" }),
                h("span", null, name),
                h("small", null, credit),
              ),
            ),
          ),
        ),
      ),
    button(
      "button.drop",
      { onclick: browse },
      icon("open"),
      h(
        "span",
        null,
        h("strong", null, "Choose a photo of your own"),
        h("small", null, "or drop or paste one here"),
      ),
    ),
    h(
      "p.help",
      null,
      "The models are for photographs, not drawings, documents or screens. They know only English.",
    ),
  );
}

function panel() {
  const counts = { regions: state.sheet.regions.length, questions: state.sheet.questions.length };
  const tab = ([name, [title]]) => {
    const isShown = name === state.tab;
    const props = {
      id: `tab-${name}`,
      role: "tab",
      "aria-selected": isShown,
      "aria-controls": "pane",
    };
    return button(
      "button",
      { ...props, tabindex: isShown ? 0 : -1, onclick: () => showTab(name) },
      title,
      counts[name] > 0 && [" ", h("span.count", null, counts[name])],
    );
  };
  return h(
    "section.panel",
    { "aria-label": "Results" },
    h(
      "div.tabs",
      { role: "tablist", onkeydown: (event) => roam(event, "[role=tab]")?.click() },
      Object.entries(TABS).map(tab),
    ),
    h(
      "div.pane",
      { id: "pane", key: state.tab, role: "tabpanel", "aria-labelledby": `tab-${state.tab}` },
      unkeptNote(),
      TABS[state.tab][1](),
    ),
  );
}
