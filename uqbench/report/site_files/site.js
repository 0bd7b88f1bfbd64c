// The filters. They are kept in the address, so that a link to a filtered page can be shared.
{
  const form = document.getElementById("filters");
  const rows = [...document.querySelectorAll("tr[data-access]")];
  const links = [...document.querySelectorAll("a[href*='.html']")];
  const chosen = new URLSearchParams(location.search);
  const selects = [...form?.querySelectorAll("select") ?? []];
  const scorers = some => new Set(some.map(row => row.querySelector("a").pathname)).size;

  const apply = () => {
    const active = selects.filter(select => select.value);
    for (const {name, value} of selects) value ? chosen.set(name, value) : chosen.delete(name);
    for (const link of links) link.search = chosen;
    if (!form) return;
    for (const row of rows) {
      row.hidden = !active.every(({name, value}) => value.split(" ").includes(row.getAttribute(`data-${name}`)));
    }
    const shown = scorers(rows.filter(row => !row.hidden));
    form.querySelector("output").value = active.length
      ? `Showing ${shown} of ${scorers(rows)} scorers. Ranks, text and figures still cover all.` : "";
  };

  for (const select of selects) {
    select.value = chosen.get(select.name) ?? "";
    if (select.selectedIndex < 0) select.value = "";
  }
  form?.removeAttribute("hidden");
  form?.addEventListener("change", () => {
    apply();
    history.replaceState(null, "", Object.assign(new URL(location), {search: chosen}));
  });
  apply();
}
