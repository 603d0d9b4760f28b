// One photo, with its zoom, heat map, outlines and grades.

import { $, actionBadge, call, element, gradeName } from "./page.js";

const LARGEST_ZOOM = 8;
const percent = (share) => `${Math.round(100 * share)}%`;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export class Viewer {
  #wanted = null;
  #view = { zoom: 1, x: 0, y: 0 };
  // Set only while the photo is on screen, so that no key grades one unseen.
  showing = null;

  constructor() {
    const stage = $("stage");
    stage.onwheel = (event) => {
      event.preventDefault();
      const { left, top, width, height } = stage.getBoundingClientRect();
      this.zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, event.clientX - left - width / 2, event.clientY - top - height / 2);
    };
    stage.onpointermove = (event) => event.buttons && this.pan(event.movementX, event.movementY);
  }

  async show(id) {
    const request = (this.#wanted = Symbol());
    this.showing = null;
    $("empty").hidden = id !== null;
    $("viewer").hidden = $("panel").hidden = id === null;
    $("panel").ariaBusy = true;
    $("field").hidden = $("no-photo").hidden = true;
    if (id === null) return;
    $("photo").src = `/review/photos/${id}/view`;
    const [details, hasPhoto] = await Promise.all([call("GET", `photos/${id}`), $("photo").decode().then(() => true, () => false)]);
    if (request !== this.#wanted) return;
    $("field").hidden = !hasPhoto;
    $("no-photo").hidden = hasPhoto;
    $("field").style.setProperty("--aspect", details.aspect ?? 1);
    $("heat").src = details.heat_map ?? "data:,";
    for (const path of $("field").querySelectorAll("path")) path.setAttribute("d", details.outlines[path.classList[0]] ?? "");
    this.#describe(details);
    this.showing = { id, ...details };
    this.zoom(0);
    this.#applyToggles();
    $("panel").ariaBusy = false;
  }

  toggle(key) {
    const button = document.querySelector(`[data-key="${key}"]`);
    button.ariaPressed = button.ariaPressed !== "true";
    this.#applyToggles();
  }

  // The point (x, y) from the centre stays where it is.
  zoom(factor, x = 0, y = 0) {
    const view = this.#view;
    const change = clamp(view.zoom * factor, 1, LARGEST_ZOOM) / view.zoom;
    view.zoom *= change;
    this.pan((view.x - x) * (change - 1), (view.y - y) * (change - 1));
  }

  pan(right, down) {
    const view = this.#view;
    const [across, up] = [$("field").offsetWidth, $("field").offsetHeight].map((side) => (side * (view.zoom - 1)) / 2);
    view.x = clamp(view.x + right, -across, across);
    view.y = clamp(view.y + down, -up, up);
    $("field").style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.zoom})`;
    $("stage").classList.toggle("zoomed", view.zoom > 1.01);
  }

  #applyToggles() {
    const isOn = (key) => document.querySelector(`[data-key="${key}"]`).ariaPressed === "true";
    $("heat").hidden = !(isOn("h") && this.showing?.heat_map);
    $("field").querySelector("svg").toggleAttribute("hidden", !isOn("o"));
    $("photo").classList.toggle("red-free", isOn("r"));
  }

  #describe({ result, reviews }) {
    const isGraded = result.status === "graded";
    $("file").textContent = result.file;
    $("who").textContent = [result.patient && `Patient ${result.patient}`, result.eye && `${result.eye} eye`].filter(Boolean).join(", ");
    $("model-grade").textContent = isGraded ? gradeName(result.grade) : `Not graded: ${result.status}`;
    $("model-action").replaceChildren(actionBadge(result));
    const bars = (isGraded ? [0, 1, 2, 3, 4] : []).map((grade) => {
      const bar = element("span", "", ` ${percent(result[`p${grade}`])}`);
      bar.prepend(element("b", "", grade));
      bar.style.setProperty("--chance", percent(result[`p${grade}`]));
      return bar;
    });
    $("chances").replaceChildren(...bars);
    const chances = Object.entries({ "Grade 2 or worse": result.p_refer, "Grade 3 or 4": result.p_urgent, "Oedema score": result.p_oedema });
    $("figures").textContent = chances.flatMap(([name, chance]) => (chance == null ? [] : `${name}: ${percent(chance)}.`)).join(" ");
    $("reason").textContent = result.reason ?? "";
    $("model").textContent = `Model ${result.model}`;
    const lines = reviews.map(({ grade, action, urgent, reviewer, time }, index) => {
      const line = element("li", "", ` by ${reviewer}, ${new Date(time).toLocaleString()}`);
      line.prepend(element("b", "", `${index ? "Earlier: " : ""}${gradeName(grade)} `), actionBadge({ action, urgent }));
      return line;
    });
    $("reviews").replaceChildren(...lines);
  }
}
