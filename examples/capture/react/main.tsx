import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";

// Both routes are your backend's. It holds the API key and the session's id.
async function post<Body>(path: string): Promise<Body> {
  const response = await fetch(path, { method: "POST" });
  if (!response.ok) throw new Error(`${path} returned ${response.status}`);
  return response.json();
}

function SignIn() {
  const [token, setToken] = useState<string | null>(null);
  const [outcome, setOutcome] = useState("");
  const showFailure = () => setOutcome("Sign-in is not available. Try again later.");

  function startSession() {
    setOutcome("");
    post<{ token: string }>("/face/start").then((body) => setToken(body.token), showFailure);
  }

  function finishSession() {
    setToken(null);
    post<{ signedIn: boolean }>("/face/finish").then(({ signedIn }) => {
      setOutcome(signedIn ? "You are signed in." : "You are not signed in.");
    }, showFailure);
  }

  return (
    <>
      <h1>Sign in</h1>
      {token ? (
        <facevouch-capture
          token={token}
          closable
          onfacevouch-end={finishSession}
          onfacevouch-close={finishSession}
          onfacevouch-retry={({ detail }) => console.info("Retry:", detail.reasons.join(", "))}
        />
      ) : (
        <button onClick={startSession}>Sign in with my face</button>
      )}
      <p role="status">{outcome}</p>
    </>
  );
}

createRoot(document.querySelector("main")!).render(
  <StrictMode>
    <SignIn />
  </StrictMode>,
);
