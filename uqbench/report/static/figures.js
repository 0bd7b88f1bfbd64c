// Draw each figure when it comes near the screen, and all of them for print.
{
  const PAPER_WIDTH = 400;
  const tip = document.getElementById("tip");
  const plots = [...document.querySelectorAll(".plot")];
  const drawn = new Map();

  const tooltip = (_, event, __, text) => {
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = typeof text === "object" ? Object.entries(text).map(pair => pair.join(": ")).join("\n") : text;
    const {clientX: x, clientY: y} = event;
    const {clientWidth, clientHeight} = document.documentElement;
    tip.style.left = `${Math.max(0, x + 14 + tip.offsetWidth < clientWidth ? x + 14 : x - 14 - tip.offsetWidth)}px`;
    tip.style.top = `${Math.max(0, Math.min(y + 14, clientHeight - tip.offsetHeight))}px`;
  };
  addEventListener("scroll", () => tip.hidden = true, {passive: true});

  const draw = (plot, width = plot.clientWidth) => {
    const spec = JSON.parse(plot.nextElementSibling.textContent);
    const picker = plot.closest("section").querySelector(".picker");
    if (picker && spec.usermeta?.choices) {
      const names = [...picker.querySelectorAll(":checked")].map(box => box.value);
      spec.params[0].value = spec.usermeta.choices.filter(choice => names.includes(choice.name));
    }
    const params = [...spec.params ?? [], {name: "room", value: width}];
    drawn.get(plot)?.view.finalize();
    const runtime = vega.parse(vegaLite.compile({...spec, width, params}).spec);
    const view = new vega.View(runtime, {renderer: "svg", container: plot, tooltip});
    drawn.set(plot, {view, width});
    view.runAsync();
  };

  const near = new Set();
  const refresh = () => {
    for (const plot of near) if (plot.clientWidth && drawn.get(plot)?.width !== plot.clientWidth) draw(plot);
  };
  const watcher = new IntersectionObserver(entries => {
    for (const {target, isIntersecting} of entries) isIntersecting ? near.add(target) : near.delete(target);
    refresh();
  }, {rootMargin: "300px"});
  for (const plot of plots) watcher.observe(plot);
  addEventListener("resize", () => matchMedia("print").matches || refresh());
  addEventListener("beforeprint", () => {
    for (const plot of plots) if (drawn.get(plot)?.width !== PAPER_WIDTH) draw(plot, PAPER_WIDTH);
  });
  addEventListener("afterprint", refresh);

  // A choice holds for all figures of that dataset and model.
  document.addEventListener("change", ({target}) => {
    if (!target.closest(".picker")) return;
    const part = target.closest(".part, main");
    for (const box of part.querySelectorAll(".picker input")) if (box.value === target.value) box.checked = target.checked;
    for (const [plot, state] of drawn) if (part.contains(plot)) state.width = 0;
    refresh();
  });

  for (const plot of plots) {
    plot.parentNode.querySelector("button").addEventListener("click", async () => {
      const svg = await drawn.get(plot).view.toSVG();
      const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
      Object.assign(document.createElement("a"), {href, download: `${plot.parentNode.dataset.name}.svg`}).click();
    });
  }
}
