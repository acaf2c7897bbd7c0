// Reorders the rows of any `.sortable` list by mouse, touch or arrow keys. The caller saves the move.
const DRAG_FROM_PX = 4;
const EDGE_PX = 48;

export function makeSortable({ pending, move }) {
  let presses = Promise.resolve();

  document.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step || !event.target.matches(".grip")) return;
    event.preventDefault();
    // In turn, since each move redraws the list and the next starts from where the focus lands.
    presses = presses.then(pending).then(() => {
      const row = document.activeElement.closest(".sortable > li");
      const rows = [...(row?.parentElement.children ?? [])];
      const to = Math.max(0, Math.min(rows.length - 1, rows.indexOf(row) + step));
      return row && rows[to] !== row ? move(row, to) : null;
    });
  });

  document.addEventListener("pointerdown", (event) => {
    const row = event.target.closest(".sortable > li:not(:only-child)");
    // A finger anywhere but on the handle scrolls the page.
    const byBody = event.pointerType === "mouse" && !event.target.closest("form, .results");
    if (row && event.button === 0 && !pending() && (byBody || event.target.closest(".grip"))) {
      drag(row, event, move);
    }
  });
}

function drag(row, press, move) {
  const rows = [...row.parentElement.children];
  const boxes = rows.map((each) => each.getBoundingClientRect());
  const from = rows.indexOf(row);
  const own = boxes[from];
  const listening = new AbortController();
  const on = (type, listener) => addEventListener(type, listener, { signal: listening.signal });
  let to = from;

  function follow(event) {
    const travel = event.pageY - press.pageY;
    if (Math.abs(travel) < DRAG_FROM_PX && !row.matches(".dragged")) return;
    const shift = Math.max(boxes[0].top - own.top, Math.min(boxes.at(-1).bottom - own.bottom, travel));
    row.classList.add("dragged");
    row.style.translate = `0 ${shift}px`;
    to = from;
    boxes.forEach((box, index) => {
      if (index === from) return;
      const middle = box.top + box.height / 2;
      const passed = index < from ? own.top + shift < middle : own.bottom + shift > middle;
      const direction = passed ? Math.sign(index - from) : 0;
      rows[index].style.translate = `0 ${-direction * own.height}px`;
      to += direction;
    });
    if (event.clientY < EDGE_PX) scrollBy(0, -EDGE_PX / 4);
    if (event.clientY > innerHeight - EDGE_PX) scrollBy(0, EDGE_PX / 4);
  }

  async function finish(dropped) {
    listening.abort();
    if (dropped && to !== from) await move(row, to);
    row.classList.remove("dragged");
    for (const each of rows) each.style.translate = "";
  }

  row.setPointerCapture(press.pointerId);
  on("pointermove", follow);
  on("pointerup", () => finish(true));
  on("pointercancel", () => finish(false));
  on("keydown", (event) => event.key === "Escape" && finish(false));
}
