// Fetches the page again whenever the server says that it has changed. Everything else works without this.

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const connection = /** @type {HTMLElement} */ (document.getElementById("connection"));
let shown = main.innerHTML;
/** @type {EventSource | null} */
let stream = null;
let isStale = false;
let isFetching = false;

// A form that is being filled in, or text that is being copied, is not swapped out.
function isInUse() {
  return main.querySelector(":popover-open") || main.querySelector("input:focus") || !getSelection()?.isCollapsed;
}

async function refresh() {
  if (!isStale || isFetching || isInUse()) return;
  [isStale, isFetching] = [false, true];
  try {
    const response = await fetch(location.href);
    if (response.status === 401) return location.reload();
    connection.hidden = response.status < 500;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (!connection.hidden || isInUse()) isStale = true;
    else if (fresh && fresh.innerHTML !== shown) show(fresh);
  } catch {
    [isStale, connection.hidden] = [true, false];
  } finally {
    isFetching = false;
  }
}

/** @param {HTMLElement} fresh */
function show(fresh) {
  const places = [...main.querySelectorAll(".log")].map((log) => log.scrollTop);
  const focusable = () => /** @type {HTMLElement[]} */ ([...main.querySelectorAll("a, button, [tabindex]")]);
  const focused = focusable().indexOf(/** @type {HTMLElement} */ (document.activeElement));
  shown = fresh.innerHTML;
  main.replaceChildren(...fresh.childNodes);
  main.querySelectorAll(".log").forEach((log, index) => {
    log.scrollTop = places[index] ?? 0;
  });
  focusable()[focused]?.focus({ preventScroll: true });
}

// A browser has few connections to each host, so a tab that is out of sight gives its own up.
function keepListening() {
  if (document.hidden) return stream?.close();
  if (stream && stream.readyState !== EventSource.CLOSED) return;
  stream = new EventSource(document.body.dataset.live ?? "");
  stream.onmessage = stream.onerror = () => {
    isStale = true;
    refresh();
  };
}

// A page that is kept for the Back button runs no timers, and would hold on to its connection.
addEventListener("pagehide", () => stream?.close());
keepListening();
setInterval(() => {
  keepListening();
  if (!document.hidden) refresh();
}, 1000);
