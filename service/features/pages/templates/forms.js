// Every form works without this. With it, a refusal or a prediction appears in place, so that the
// chosen file stays chosen, and the target is picked from the file's own columns.

// A key typed into the address stays in the document's URL, and fetch refuses such a URL.
const address = (path) => new URL(path, location.origin + location.pathname);
const byId = (id) => document.getElementById(id);

for (const each of document.querySelectorAll(".address")) {
  each.textContent = address(".").href.slice(0, -1); // With a proxy's prefix.
}

for (const outcome of document.querySelectorAll("form .outcome")) {
  const form = outcome.closest("form");
  const button = form.querySelector("button");
  const finish = (...content) => {
    outcome.replaceChildren(...content);
    outcome.scrollIntoView({ block: "nearest" });
    button.disabled = false;
  };
  addEventListener("pageshow", () => button.disabled && finish()); // After Back.
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [url, body] = [address(form.getAttribute("action")), new FormData(form)];
    const headers = { Accept: "text/html, */*;q=0.8", "X-Requested-With": "fetch" };
    const posts = form.method === "post";
    url.search = posts ? "" : new URLSearchParams(body);
    button.disabled = true;
    outcome.textContent = "Working…";
    try {
      const reply = await fetch(url, posts ? { method: "POST", body, headers } : { headers });
      if (reply.status === 201) return location.assign(address(reply.headers.get("Location")));
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      form.querySelector("details:has(#options)")?.setAttribute("open", ""); // For its advice.
      finish(...(page.querySelector(".outcome")?.childNodes ?? [`Error ${reply.status}.`]));
    } catch {
      finish(`The server did not answer${posts ? ", or the file has changed" : ""}. Try again.`);
    }
  });
}

async function columnsOf(file) {
  let start = file;
  if (file.size > 1e6 && /\.(csv|tsv|txt|ndjson|jsonl)$/i.test(file.name)) {
    const bytes = new Uint8Array(await file.slice(0, 1e6).arrayBuffer());
    start = file.slice(0, bytes.lastIndexOf(10) + 1); // Whole lines.
  }
  if (start.size > 5e7) return []; // Not worth sending twice.
  const body = new FormData();
  body.append("file", start, file.name);
  body.append("options", byId("options").value); // They may name its sheet or its encoding.
  const reply = await fetch(address("columns"), { method: "POST", body });
  return reply.ok ? reply.json() : [];
}

const typedTarget = byId("target");

async function offerColumns() {
  const [file] = byId("file").files;
  const names = await columnsOf(file).catch(() => []);
  if (file !== byId("file").files[0]) return;
  const list = Object.assign(document.createElement("select"), { id: "target", name: "target" });
  list.append(new Option("Choose a column", ""), ...names.map((name) => new Option(name, name)));
  const [next, chosen] = [names.length ? list : typedTarget, byId("target").value];
  next.value = next === list && !names.includes(chosen) ? "" : chosen;
  byId("target").replaceWith(next);
}

for (const id of ["file", "options"]) byId(id)?.addEventListener("change", offerColumns);
