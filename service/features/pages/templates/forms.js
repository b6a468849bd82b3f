// Every form works without this. With it, a refusal or a prediction appears in place, so that the
// chosen file stays chosen, and the target is picked from the file's own columns.

// A key typed into the address stays in the document's URL, and fetch refuses such a URL.
const address = (path) => new URL(path, location.origin + location.pathname);

for (const each of document.querySelectorAll(".address")) {
  each.textContent = address(".").href.slice(0, -1); // With a proxy's prefix.
}

for (const form of document.querySelectorAll("form:has(.outcome)")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [outcome, button] = [".outcome", "button"].map((part) => form.querySelector(part));
    const [url, body] = [address(form.getAttribute("action")), new FormData(form)];
    const posts = form.method === "post";
    url.search = posts ? "" : new URLSearchParams(body);
    button.disabled = true;
    outcome.textContent = "Working…";
    try {
      const headers = { Accept: "text/html, */*;q=0.8", "X-Requested-With": "fetch" };
      const reply = await fetch(url, posts ? { method: "POST", body, headers } : { headers });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const found = page.querySelector(".outcome")?.childNodes;
      if (reply.status === 201) location.assign(address(reply.headers.get("Location")));
      else outcome.replaceChildren(...(found ?? [`The server answered ${reply.status}.`]));
    } catch {
      outcome.textContent = "The server did not answer, or the file has changed. Try again.";
    }
    button.disabled = false;
    outcome.scrollIntoView({ block: "nearest" });
  });
}

const file = document.querySelector("input[type=file]");
const typedTarget = document.getElementById("target");

async function columnsOf(chosen) {
  let start = chosen;
  if (chosen.size > 1e6 && /\.(csv|tsv|txt|ndjson|jsonl)$/i.test(chosen.name)) {
    const bytes = new Uint8Array(await chosen.slice(0, 1e6).arrayBuffer());
    start = chosen.slice(0, bytes.lastIndexOf(10) + 1);
  }
  if (start.size > 5e7) return []; // Not worth sending twice.
  const body = new FormData();
  body.append("file", start, chosen.name);
  const reply = await fetch(address("columns"), { method: "POST", body });
  return reply.ok ? reply.json() : [];
}

file?.addEventListener("change", async () => {
  const [chosen] = file.files;
  const names = await columnsOf(chosen).catch(() => []);
  if (chosen !== file.files[0]) return;
  const list = Object.assign(document.createElement("select"), { id: "target", name: "target" });
  const target = document.getElementById("target");
  list.append(new Option("Choose a column", ""), ...names.map((name) => new Option(name, name)));
  list.value = names.includes(target.value) ? target.value : "";
  target.replaceWith(names.length ? list : typedTarget);
});
