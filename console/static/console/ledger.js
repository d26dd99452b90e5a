// An export takes the period that is typed in the filters, whether or not it has been applied.

const [filters, exporting] = ["filters", "export"].map((id) => document.getElementById(id));
const ENDS = ["since", "until"];

function copyPeriod() {
  const { since, until } = filters.elements;
  until.setCustomValidity(until.value && until.value <= since.value ? "This must be later than “From”." : "");
  for (const end of ENDS) exporting.elements[end].value = filters.elements[end].value;
  exporting.querySelector("output").value = ENDS.some((end) => filters.elements[end].value) ? "this period" : "all";
}

filters.addEventListener("input", copyPeriod);
exporting.addEventListener("submit", (event) => {
  copyPeriod();
  // A time that is half typed has no value, and would export everything.
  if (!ENDS.every((end) => filters.elements[end].reportValidity())) event.preventDefault();
});
