// Calls the API with the key that this tab was given.

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => sessionStorage.setItem("key", value.trim()),
};

export async function call(path, method = "GET") {
  const response = await fetch(path, { method, headers: key.get() ? { Authorization: `Bearer ${key.get()}` } : {} });
  const body = response.headers.get("Content-Type")?.includes("json") ? await response.json() : await response.text();
  if (!response.ok) throw Object.assign(new Error(body.detail ?? response.statusText), { status: response.status });
  return body;
}
