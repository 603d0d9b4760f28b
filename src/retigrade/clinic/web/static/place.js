// Who is at this window, and where. It outlives a reload, and no other window shares it.

const FIRST = { reviewer: "", list: "unreviewed", batch: null, search: "", visit: null, photo: null };

// A new window starts masked if the last one was: else it would show the answers before one could hide them.
const kept = { ...FIRST, masked: localStorage.masked === "true", ...JSON.parse(sessionStorage.place ?? "{}") };

export const place = new Proxy(kept, {
  set(_, name, value) {
    kept[name] = value;
    sessionStorage.place = JSON.stringify(kept);
    if (name === "masked") localStorage.masked = value;
    return true;
  },
});

export const reader = () => ({ reviewer: place.reviewer, masked: place.masked });
