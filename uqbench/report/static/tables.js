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

  // Share out a table's columns among copies that fit, each with the rows' names.
  const blocks = widths => {
    const found = [[0]];
    let used = widths[0];
    widths.slice(1).forEach((width, index) => {
      if (used + width > PAPER_WIDTH && found.at(-1).length > 1) {
        found.push([0]);
        used = widths[0];
      }
      found.at(-1).push(index + 1);
      used += width;
    });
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
      copy.style.width = "min-content";
      return copy;
    });
    const widths = copies.map(copy => [...copy.rows[0].cells].map(cell => cell.offsetWidth));
    copies.forEach((copy, number) => {
      copy.style.width = "";
      copy.replaceWith(...blocks(widths[number]).map(columns => {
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
