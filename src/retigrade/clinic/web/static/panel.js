// What the model and the graders said of the chosen photo, and the visit's history.

import { $, button, element, redraw } from "./page.js";
import { actionBadge, capital, eyeName, finding, percent, verdict, when } from "./words.js";

const filing = ({ patient, eye, visit }) =>
  patient === null ? "no patient" : `${patient}, ${eyeName(eye).toLowerCase()}, ${visit}`;

const EVENTS = {
  arrival: ({ batch }) => `arrived, in the batch “${batch}”`,
  grading: (event) => `the model: ${verdict(event)}`,
  review: (event) => `${event.reviewer}${manner(event)}: ${verdict(event)}`,
  correction: ({ reviewer, before, after, set_aside }) =>
    `${reviewer} ${set_aside ? "set it aside" : `moved it to ${filing(after)}`}, from ${filing(before)}`,
};

const manner = ({ arbitrates, masked }) => (arbitrates ? ", arbitrating" : masked ? ", masked" : "");

export function describe(visit, photo, openVisit) {
  $("eye").textContent = eyeName(photo.eye);
  Object.assign($("file"), { textContent: photo.file.split("/").at(-1), title: photo.file });
  redraw($("warning"), ...warning(visit, photo, openVisit));
  const masked = element("p", "soft", "Masked until you have answered for the whole visit.");
  $("model").replaceChildren(photo.model ? modelsAnswer(photo.model) : masked);
  const opinions = photo.opinions.map((review) => headline(review, `${review.reviewer}${manner(review)}: `));
  const title = element("h2", photo.disputed ? "warning" : "", photo.disputed ? "Graders disagree" : "Graders");
  $("opinions").replaceChildren(...(opinions.length ? [title, ...opinions] : []));
  $("history").replaceChildren(...visit.history.map(historyLine));
}

function warning(visit, photo, openVisit) {
  if (photo.set_aside) return ["Set aside: it counts for nobody. Correct it to bring it back."];
  if (photo.twins.length) {
    const links = photo.twins.map((twin) => button(`patient ${twin.patient}`, twin.visit, openVisit));
    return ["The same photo is also filed under ", ...links, ". Correct the wrong one, or set it aside."];
  }
  if (photo.is_stray) return ["This photo may be this patient's. Correct it to say whose it is."];
  if (visit.patient === null) return ["No patient is known. Correct it to assign one."];
  return photo.eye ? [] : ["No eye is known. Correct it to say which."];
}

function headline(answer, prefix) {
  return element("p", "headline", element("span", "", prefix, element("b", "", finding(answer))), actionBadge(answer));
}

function modelsAnswer(model) {
  const chances = model.probabilities ?? [];
  const bars = chances.map((chance, grade) => {
    const bar = element("span", "", element("b", "", grade), ` ${percent(chance)}`);
    bar.style.setProperty("--chance", percent(chance));
    return Object.assign(bar, { title: `The chance of grade ${grade}` });
  });
  const isLongest = chances[model.grade] === Math.max(...chances);
  const notes = [
    model.p_refer !== null && `Chance of grade 2 or worse: ${percent(model.p_refer)}.`,
    model.p_oedema !== null && `Oedema score: ${percent(model.p_oedema)}.`,
    bars.length > 0 && !isLongest && "The grade is the middle of the five chances, not the longest bar.",
  ];
  return element(
    "div",
    "",
    headline(model, ""),
    element("div", "chances", ...bars),
    element("p", "soft", notes.filter(Boolean).join(" ")),
    element("p", "", capital(model.reason ?? "")),
  );
}

function historyLine(event) {
  const heading = [when(event.time), event.eye, event.file.split("/").at(-1)].filter(Boolean).join(" · ");
  const line = element("li", "", element("span", "soft", heading), capital(EVENTS[event.kind](event)));
  return Object.assign(line, { title: event.file + (event.model ? `, model ${event.model}` : "") });
}
