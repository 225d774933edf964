// What the page shows is in the address's fragment, so a view can be bookmarked and outlasts a reload:
// #job=a&job=b&axis=step&score=auc&scale=log&search=text&state=failed

const read = () => new URLSearchParams(location.hash.slice(1));

export const setting = (name) => read().get(name) ?? "";
export const namedJobs = () => [...new Set(read().getAll("job"))];

/** Adds nothing to the browser's history. */
export function changeSetting(name, value) {
  const settings = read();
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(null, "", `#${settings}`);
}

/** The link to these jobs, with the settings as they are. */
export function linkTo(names) {
  const others = [...read()].filter(([name]) => name !== "job");
  return `#${new URLSearchParams([...names.map((name) => ["job", name]), ...others])}`;
}
