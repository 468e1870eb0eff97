// Shows the frame that belongs to the controls' positions. Python computed every value in it.
// The URL holds those positions, so a reload and a shared link show the same view.

function fillList(list, entries) {
  list?.replaceChildren(
    ...entries.map(([term, value, bar]) => {
      const entry = document.createElement("div");
      entry.appendChild(document.createElement("dt")).textContent = term;
      entry.appendChild(document.createElement("dd")).textContent = value;
      if (bar) entry.style.setProperty("--bar", bar);
      return entry;
    }),
  );
}

function initializeExplorer(section) {
  const { options, paths, frames } = JSON.parse(section.querySelector("script").textContent);
  const inputs = [...section.querySelectorAll("input, select")];

  function renderFrame() {
    let frameIndex = 0;
    inputs.forEach((input, controlIndex) => {
      frameIndex = frameIndex * options[controlIndex].length + Number(input.value);
      const output = input.parentElement.querySelector("output");
      if (output) output.value = input.ariaValueText = options[controlIndex][input.value][1];
    });
    const frame = frames[frameIndex];
    for (const [name, path] of Object.entries(frame.paths)) {
      section.querySelector(`[data-name=${name}]`).setAttribute("d", paths[path]);
    }
    fillList(section.querySelector(".readouts"), frame.readouts);
    fillList(section.querySelector(".weights"), frame.weights);
  }

  function readUrl() {
    const query = new URLSearchParams(location.search);
    inputs.forEach((input, controlIndex) => {
      const optionIndex = options[controlIndex].findIndex(([key]) => key === query.get(input.name));
      input.value = optionIndex < 0 ? input.dataset.start : optionIndex;
    });
    renderFrame();
  }

  function writeUrl(hash) {
    const url = new URL(location);
    inputs.forEach((input, controlIndex) => {
      if (input.value === input.dataset.start) url.searchParams.delete(input.name);
      else url.searchParams.set(input.name, options[controlIndex][input.value][0]);
    });
    url.hash = hash;
    history.replaceState(null, "", url);
  }

  section.addEventListener("input", renderFrame);
  readUrl();
  // Inside Snakemake's report the page has no URL of its own.
  if (location.protocol !== "data:") {
    section.addEventListener("change", () => writeUrl(section.id));
    addEventListener("pageshow", readUrl);
    // Back within the page only scrolls: the controls stay, and the URL follows them.
    addEventListener("popstate", () => writeUrl(location.hash));
  }
}

document.querySelectorAll(".explorer").forEach(initializeExplorer);
