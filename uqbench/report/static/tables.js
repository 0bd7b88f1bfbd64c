// Sorting, the slider, and tables on paper.
{
  const PAPER_WIDTH = 670;

  const sort = (heading, sign) => {
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map(row => row.cells[heading.cellIndex]);
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      const [x, y] = [a, b].map(cell => Number(cell.dataset.value?.replace("inf", "Infinity")));
      if (!isNaN(x) && !isNaN(y)) return sign * ((x > y) - (x < y));
      return sign * a.textContent.localeCompare(b.textContent, "en", {numeric: true});
    }));
  };

  // The first click puts the best on top.
  document.addEventListener("click", ({target}) => {
    const heading = target.closest("thead th");
    if (!heading) return;
    const reversed = {ascending: -1, descending: 1}[heading.getAttribute("aria-sort")];
    sort(heading, reversed ?? (heading.dataset.better === "higher" ? -1 : 1));
  });

  for (const slider of document.querySelectorAll(".slider input")) {
    const grid = slider.closest(".grid");
    const headings = grid.querySelector("thead tr").cells;
    const forms = [...headings].map(({dataset}) => dataset.form ? vega.defaultLocale().format(dataset.form) : String);
    const cells = [...grid.querySelectorAll("[data-series]")].map(cell => [cell, JSON.parse(cell.dataset.series)]);
    const show = () => {
      grid.querySelector(".slider b").textContent = `${slider.value}%`;
      for (const [cell, series] of cells) {
        const value = series[slider.value];
        cell.dataset.value = value ?? "";
        cell.textContent = value === null ? "" : forms[cell.cellIndex](value);
      }
      const sorted = grid.querySelector("[aria-sort]");
      if (sorted) sort(sorted, sorted.getAttribute("aria-sort") === "ascending" ? 1 : -1);
    };
    slider.addEventListener("input", show);
    show();
  }

  const openLinked = () => document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
  addEventListener("hashchange", openLinked);
  openLinked();

  // A table may end just at the screen's edge, and then look whole.
  const watcher = new ResizeObserver(entries => {
    for (const {target} of entries) target.parentNode.classList.toggle("wide", target.scrollWidth > target.clientWidth + 1);
  });
  for (const scroll of document.querySelectorAll(".scroll")) watcher.observe(scroll);

  // Share out a table's columns among copies that fit, each with the one or two that name a row.
  const blocks = (table, widths) => {
    const names = [...table.tBodies[0].rows].map(row => row.cells[0].textContent);
    const keys = new Set(names).size < names.length && widths.length > 1 ? [0, 1] : [0];
    const found = [[...keys]];
    for (let column = keys.length; column < widths.length; column++) {
      const used = found.at(-1).reduce((sum, one) => sum + widths[one], widths[column]);
      if (used > PAPER_WIDTH && found.at(-1).length > keys.length) found.push([...keys]);
      found.at(-1).push(column);
    }
    return found;
  };

  let folded = [];
  addEventListener("beforeprint", () => {
    if (document.querySelector(".paper")) return;
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const details of folded) details.open = true;
    const copies = [...document.querySelectorAll(".scroll > table")].map(table => {
      const copy = table.parentNode.appendChild(table.cloneNode(true));
      copy.className = "paper";
      // A heading that is repeated on the next page would lose its button.
      for (const button of copy.querySelectorAll("button")) button.replaceWith(button.textContent);
      copy.style.width = "min-content";
      return copy;
    });
    const widths = copies.map(copy => [...copy.rows[0].cells].map(cell => cell.offsetWidth));
    copies.forEach((copy, number) => {
      copy.style.width = "";
      copy.replaceWith(...blocks(copy, widths[number]).map(columns => {
        const block = copy.cloneNode(true);
        for (const row of block.rows) row.replaceChildren(...columns.map(column => row.cells[column]));
        return block;
      }));
    });
  });
  addEventListener("afterprint", () => {
    for (const copy of document.querySelectorAll(".paper")) copy.remove();
    for (const details of folded) details.open = false;
  });
}
