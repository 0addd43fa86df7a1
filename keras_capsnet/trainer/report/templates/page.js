// A chart's save link gets the chart's own data, which would otherwise be in the file twice.
for (const chart of document.querySelectorAll(".chart, .plot:has(a)")) {
  chart.querySelector("a").href = chart.querySelector("img").src;
}

// A sample is enlarged in a dialog, so that nothing on the page moves.
for (const button of document.querySelectorAll(".sample button")) {
  button.addEventListener("click", () => {
    const dialog = document.body.appendChild(document.createElement("dialog"));
    dialog.append(...[...button.children, button.nextElementSibling].map(x => x.cloneNode(true)));
    dialog.addEventListener("click", () => dialog.close());
    dialog.addEventListener("close", () => dialog.remove());
    dialog.showModal();
  });
}

document.getElementById("kind-of-mistake")?.addEventListener("change", ({ target }) => {
  for (const sample of document.querySelectorAll("#mistakes .sample")) {
    sample.hidden = Boolean(target.value) && sample.dataset.kind !== target.value;
  }
});

// Print what is folded away too.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});

if (document.getElementById("sliders")) {
  const { examples, offsets } = JSON.parse(document.getElementById("frames").textContent);
  const labels = document.querySelectorAll("#sliders label");
  const buttons = document.querySelectorAll("#examples button");
  const middle = (offsets.length - 1) / 2;
  let example = examples[0];

  const draw = () => labels.forEach((label, dimension) => {
    const slider = label.querySelector("input");
    const offset = offsets[slider.valueAsNumber].toFixed(2);
    label.querySelector("img").src = example.frames[dimension][slider.valueAsNumber];
    label.querySelector("output").value = offset;
    slider.setAttribute("aria-valuetext", offset);
  });

  const reset = () => {
    for (const label of labels) label.querySelector("input").value = middle;
    draw();
  };

  buttons.forEach((button, number) => button.addEventListener("click", () => {
    example = examples[number];
    for (const each of buttons) each.setAttribute("aria-pressed", each === button);
    document.getElementById("original").src = example.input;
    document.getElementById("unchanged").src = example.frames[0][middle];
    document.getElementById("capsule").textContent = example.name;
    reset();
  }));
  document.getElementById("sliders").addEventListener("input", draw);
  document.getElementById("reset").addEventListener("click", reset);
}
