// What every part of the page needs. Text reaches the page only through textContent.

export const $ = (id) => document.getElementById(id);

const GRADE_LABELS = document.body.dataset.gradeLabels.split("|");

export const gradeName = (grade) => (grade === null ? "Not graded" : `${grade} · ${GRADE_LABELS[grade]}`);

export function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function actionBadge({ action, urgent }) {
  const badge = element("span", "", "");
  if (urgent) badge.append(element("span", "urgent-mark", "Urgent"), " ");
  badge.append(element("span", `action ${action}`, action[0].toUpperCase() + action.slice(1)));
  return badge;
}

export function say(text) {
  $("status").textContent = text;
}

// Problems stay until they are dismissed.
export function complain(text) {
  $("problems").hidden = false;
  $("problems").querySelector("ul").append(element("li", "", text));
}

$("problems").querySelector("button").onclick = () => {
  $("problems").hidden = true;
  $("problems").querySelector("ul").replaceChildren();
};

export async function call(method, path, body) {
  const isJson = body && !(body instanceof FormData);
  const request = { method, body: isJson ? JSON.stringify(body) : body, headers: isJson ? { "Content-Type": "application/json" } : {} };
  for (;;) {
    const response = await fetch(`/review/${path}`, request).catch(() => {
      throw new Error("the server does not answer");
    });
    if (response.ok) return response.status === 204 ? null : response.json();
    if (response.status !== 503) {
      const { detail } = await response.json().catch(() => ({}));
      throw new Error(typeof detail === "string" ? detail : `the server answered ${response.status}`);
    }
    await new Promise((resume) => setTimeout(resume, 1000 * response.headers.get("Retry-After")));
  }
}
