// What every part of the page needs. Text reaches the page only as text nodes.

export const $ = (id) => document.getElementById(id);

export const keyButton = (key) => document.querySelector(`[data-key="${key}"]`);

export const isPressed = (key) => keyButton(key).ariaPressed === "true";

// Children that are null or false are left out.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

// `value` is the id of what it acts on, which tells `redraw` that two buttons with one title differ.
export const button = (title, value, act) =>
  Object.assign(element("button", "", title), { value, onclick: () => act(value) });

// Leaves alone what would look the same: replaced between press and release, a button would lose its click.
export function redraw(parent, ...children) {
  const wanted = parent.cloneNode();
  wanted.append(...children);
  if (!wanted.isEqualNode(parent)) parent.replaceChildren(...wanted.childNodes);
}

export const tableRow = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));

// The keys grade unless a field has the focus.
export const releaseKeys = () => $("list").focus({ preventScroll: true });

export function say(text) {
  $("status").textContent = text;
}

// Problems stay until they are dismissed. An open dialog covers the page, so it shows its own.
export function complain(text) {
  const inDialog = document.querySelector("dialog[open] .warning");
  if (inDialog) return void (inDialog.textContent = text);
  const list = $("problems").querySelector("ul");
  if (list.lastChild?.textContent !== text) list.append(element("li", "", text));
  $("problems").hidden = false;
  $("problems").scrollTop = $("problems").scrollHeight;
}

// Wraps an action, so that its failure is shown after the words "Could not".
export function trying(what, action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      complain(`Could not ${what}: ${error.message}`);
    }
  };
}

export function openDialog(id) {
  $(id).querySelector(".warning")?.replaceChildren();
  $(id).showModal();
}

// Returns a function that says whether its caller is still the latest, so that a slow answer cannot replace a newer.
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

$("problems").querySelector("button").onclick = () => {
  $("problems").hidden = true;
  $("problems").querySelector("ul").replaceChildren();
};
