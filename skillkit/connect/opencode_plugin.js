// Names the skills that fit a prompt, by passing OpenCode's events to `skillkit hook opencode`.
import { execFile } from "node:child_process"

function runHook(input) {
  const [program, ...args] = COMMAND
  const options = { env: { ...process.env, ...ENVIRONMENT }, timeout: TIMEOUT_MILLISECONDS }
  return new Promise((resolve) => {
    const child = execFile(program, args, options, (error, stdout) => resolve(error ? "" : stdout))
    child.stdin?.on("error", () => {}).end(JSON.stringify(input))
  })
}

// An exception in a plugin fails the prompt, and a suggestion is never worth that.
function ignoreErrors(handler) {
  return (...args) => handler(...args).catch(() => {})
}

export const Skillkit = async ({ client, directory }) => ({
  "chat.message": ignoreErrors(async ({ sessionID }, { message, parts }) => {
    const typedPart = parts.find((part) => part.type === "text" && !part.synthetic)
    const session = await client.session.get({ path: { id: sessionID } })
    const isSubagent = Boolean(session.data?.parentID)
    if (!typedPart || isSubagent) return
    const output = await runHook({
      hook_event_name: "UserPromptSubmit",
      session_id: sessionID,
      cwd: directory,
      prompt: typedPart.text,
    })
    if (!output) return
    parts.push({
      // OpenCode orders parts by id.
      id: `${parts.at(-1).id}s`,
      sessionID,
      messageID: message.id,
      type: "text",
      synthetic: true,
      text: JSON.parse(output).hookSpecificOutput.additionalContext,
    })
  }),
  event: ignoreErrors(async ({ event }) => {
    if (event.type !== "session.compacted") return
    const session_id = event.properties.sessionID
    await runHook({ hook_event_name: "SessionStart", source: "compact", session_id })
  }),
})
