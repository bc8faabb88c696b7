for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...table.tBodies[0].rows].map(row => {
      const text = row.cells[column].textContent;
      return { row, text, number: parseFloat(text) };
    });
    // Numbers come before text in both directions.
    rows.sort((a, b) => isNaN(a.number) - isNaN(b.number) || sign * (a.number - b.number || a.text.localeCompare(b.text)));
    table.tBodies[0].append(...rows.map(each => each.row));
  }));
}
