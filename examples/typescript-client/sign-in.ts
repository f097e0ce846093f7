// Enrolls a photo and signs the person in, with types generated from /openapi.json.
//
//   FACEVOUCH_API_KEY=... node sign-in.ts URL NAME PHOTO FRAME.jpg
//
// One repeated frame takes the place of a camera. The shipped models do not accept that.
import { openAsBlob } from "node:fs";
import createClient from "openapi-fetch";
import type { components, paths } from "./schema.d.ts";

type Schemas = components["schemas"];

const [baseUrl, name, photoPath, framePath] = process.argv.slice(2);
const client = createClient<paths>({
  baseUrl,
  headers: { Authorization: `Bearer ${process.env.FACEVOUCH_API_KEY}` },
});

/** openapi-fetch sends a body as JSON unless it is a FormData. */
function toFormData(body: Record<string, unknown> = {}): FormData {
  const form = new FormData();
  for (const [field, files] of Object.entries(body)) {
    for (const file of [files].flat()) form.append(field, file as Blob);
  }
  return form;
}

/** Streams `frame` until the attempt of the session `token` ends. A browser does this with its camera. */
function streamAttempt(token: string, frame: Blob): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const socket = new WebSocket(`${baseUrl}/v1/capture/stream`);
  socket.onopen = () => socket.send(JSON.stringify({ token, version: 2 } satisfies Schemas["StreamStart"]));
  socket.onclose = () => reject(new Error("The stream closed before its last message."));
  socket.onmessage = ({ data }) => {
    const message: Schemas["StreamMessage"] = JSON.parse(data);
    if (message.type === "error") return reject(new Error(message.error));
    if (message.type !== "ready") for (const { advice } of message.guidance) console.error(advice);
    if (message.type === "end") return resolve();
    if (message.type === "ready" || message.progress < 1) setTimeout(() => socket.send(frame), 100);
  };
  return promise;
}

const enrolment = await client.PUT("/v1/people/{name}", {
  params: { path: { name }, header: { "Idempotency-Key": crypto.randomUUID() } },
  body: { photos: [await openAsBlob(photoPath)] },
  bodySerializer: toFormData,
});
if (enrolment.error) throw new Error(enrolment.error.error);

const session = await client.POST("/v1/sessions", { params: { query: { person: name } } });
if (session.error) throw new Error(session.error.error);

await streamAttempt(session.data.token, await openAsBlob(framePath));

const outcome = await client.DELETE("/v1/sessions/{session_id}", {
  params: { path: { session_id: session.data.id } },
});
if (outcome.error) throw new Error(outcome.error.error);

const { result, person } = outcome.data;
if (result?.kind === "verification") console.log(person, result.decision, result.match.score?.toFixed(2));
