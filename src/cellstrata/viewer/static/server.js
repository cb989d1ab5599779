// Requests. Addresses are relative, so each carries the token of the page's own.

export async function ask(path, body, signal) {
  const sent = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const answer = await fetch(path, { ...sent, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("cellstrata has stopped. Earlier edits are saved.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}
