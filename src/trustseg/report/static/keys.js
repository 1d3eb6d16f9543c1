// The keyboard. `toolbar` is null where nothing can be corrected.

function bindKeys({ worklist, viewer, controls, verdict, toolbar }) {
  const editor = toolbar?.editor;
  const upOrDown = (direction) => (byId("slices").hidden ? worklist.step(-direction) : viewer.stepSlice(direction));
  const repeating = {
    arrowright: () => worklist.step(1),
    arrowleft: () => worklist.step(-1),
    j: () => worklist.step(1),
    k: () => worklist.step(-1),
    arrowup: () => upOrDown(1),
    arrowdown: () => upOrDown(-1),
    "+": () => viewer.stage.zoomBy(1.5),
    "=": () => viewer.stage.zoomBy(1.5),
    "-": () => viewer.stage.zoomBy(1 / 1.5),
    "[": () => toolbar?.resize(-1),
    "]": () => toolbar?.resize(1),
  };
  const tool = (name) => () => editor?.active && editor.set({ tool: name });
  // Held down, these act once.
  const single = {
    a: () => verdict.decide("accepted"),
    c: () => verdict.decide("correct"),
    u: () => verdict.decide(null),
    n: () => byId("note").focus(),
    enter: () => verdict.goOn(),
    o: () => controls.toggle("mask"),
    i: () => controls.toggle("fill"),
    g: () => controls.toggle("outer"),
    p: () => controls.toggle("samples"),
    r: () => controls.toggle("raters"),
    m: () => controls.toggle("doubt"),
    s: () => controls.nextStructure(),
    v: () => controls.nextPlane(),
    d: () => viewer.goToDoubt(),
    f: () => viewer.stage.fit(),
    e: () => byId("edit").onclick(),
    b: tool("brush"),
    x: tool("eraser"),
    w: tool("remove"),
    h: tool("move"),
    escape: () => editor?.active && editor.stop(),
    "/": () => {
      document.body.classList.add("listing");
      byId("search").focus();
    },
    "?": () => byId("about").showModal(),
    ...Object.fromEntries(controls.layers.map((button, n) => [n + 1, () => button.hidden || button.click()])),
  };

  let tabbed = false; // whether the focus is where Tab put it, rather than where a click left it
  let held = null; // the key that moved the focus into a field, while it is down
  addEventListener("pointerdown", () => (tabbed = false));
  addEventListener("keyup", () => (held = null));

  function undo(event, key) {
    const again = key === "y" || event.shiftKey;
    event.preventDefault();
    if (editor?.active) editor.reverse(again);
    else if (!again && !event.repeat) verdict.undo();
  }

  // Returns whether the field keeps the key. An empty note has no use for the arrows.
  function inField(event, key) {
    const { target } = event;
    if (target.id === "note" && !target.value && key.startsWith("arrow")) return target.blur();
    if (key === "enter" || key === "escape") target.blur();
    if (key === "enter" && target.id === "note") verdict.goOn();
    if (key === "enter" && target.id === "search" && target.value && worklist.items.length) worklist.select(worklist.items[0]);
    return true;
  }

  addEventListener("keydown", (event) => {
    if (event.isComposing || !event.key || byId("about").open) return;
    const { target } = event;
    const key = event.key.toLowerCase();
    const isField = target.matches("#note, #search, [type=number]");
    if (event.repeat && (key === held || key === "enter")) return event.preventDefault();
    if ((event.ctrlKey || event.metaKey) && !event.altKey) {
      if ((key === "z" || key === "y") && !(isField && target.value)) undo(event, key);
      return;
    }
    if (event.altKey && !"[]".includes(key)) return; // some keyboards need Alt for the brackets
    if (key === "tab") tabbed = true;
    if (isField && inField(event, key)) return;
    if (tabbed && key.startsWith("arrow") && target.matches("select, [type=range]")) return;
    if (tabbed && key === "enter" && target.matches("button, select")) return;
    if (key === " " && !tabbed) return event.preventDefault(); // it would press the button that was clicked last
    const action = repeating[key] ?? single[key];
    if (!action) return;
    event.preventDefault();
    if (event.repeat && !(key in repeating)) return;
    action();
    if (document.activeElement !== target) held = key;
  });
}
