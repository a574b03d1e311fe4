// Written by `coldboot install opencode`, which replaces any edit. It passes OpenCode's events to
// `coldboot hook opencode`, and registers coldboot's MCP server. Without the program it does nothing.

import { execFile, spawnSync } from "node:child_process"
import { existsSync } from "node:fs"
import { delimiter, join } from "node:path"

const FOLDER = "" // of the program, for a project that is not in git
const SECONDS = 30
const sessionsByFolder = {} // a prompt that is sent during `dispose` starts the plug-in again

function findProgram(directory) {
  const asked = spawnSync("git", ["config", "coldboot.path"], { cwd: directory, encoding: "utf8" }).stdout ?? ""
  const isWindows = process.platform === "win32"
  const known = isWindows ? asked.trim().replace(/^\/(\w)\//, "$1:/") : asked.trim()
  const folders = [known, FOLDER, ...(process.env.PATH ?? "").split(delimiter)].filter(Boolean)
  return folders.map((folder) => join(folder, isWindows ? "coldboot.exe" : "coldboot")).find(existsSync)
}

export const Coldboot = async ({ client, directory }) => {
  const program = findProgram(directory)
  if (!program) return {}
  const sessions = (sessionsByFolder[directory] ??= new Map())

  // A hook that fails allows the event.
  async function hook(session, event, fields = {}) {
    const printed = await new Promise((resolve) => {
      const options = { cwd: directory, timeout: SECONDS * 1000, maxBuffer: 1 << 28, windowsHide: true }
      const child = execFile(program, ["hook", "opencode"], options, (error, out) => resolve(error ? "" : out))
      child.stdin.on("error", () => {})
      child.stdin.end(JSON.stringify({ hook_event_name: event, cwd: directory, ...session.ids, ...fields }))
    })
    const reply = JSON.parse(printed || "{}")
    if (reply.systemMessage) {
      client.tui.showToast({ body: { message: reply.systemMessage, variant: "warning" } }).catch(() => {})
    }
    return { ...reply, ...reply.hookSpecificOutput }
  }

  // A sub-agent has a session of its own, and works in the run of the one at the top.
  function sessionOf(id) {
    if (!sessions.has(id)) sessions.set(id, begin(id))
    return sessions.get(id)
  }

  async function begin(id) {
    const parent = (await client.session.get({ path: { id } })).data?.parentID
    const ids = parent ? { session_id: (await sessionOf(parent)).ids.session_id, agent_id: id } : { session_id: id }
    return { id, ids, page: undefined, said: "", isWorking: false, stopping: undefined }
  }

  function pageOf(session, source) {
    const event = session.ids.agent_id ? "SubagentStart" : "SessionStart"
    return (session.page ??= hook(session, event, { source }).then((reply) => reply.additionalContext))
  }

  // No event is awaited, so the agent is sent back by a new prompt. `opencode run` waits for that in `dispose`.
  async function stop(session) {
    while (session.isWorking && !session.ids.agent_id) {
      session.isWorking = false
      const { reason } = await hook(session, "Stop", { last_assistant_message: session.said })
      if (!reason) return
      const body = { ...session.settings, parts: [{ type: "text", text: reason, synthetic: true }] }
      await client.session.prompt({ path: { id: session.id }, body })
    }
  }

  return {
    async config(config) {
      config.mcp ??= {}
      config.mcp.coldboot ??= { type: "local", command: [program, "mcp", "--coding"], timeout: 600_000 }
    },

    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.OPENCODE_SESSION_ID = (await sessionOf(sessionID)).ids.session_id
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      const session = await sessionOf(sessionID)
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      await pageOf(session, "startup")
      Object.assign(session, { isWorking: true, said: "", settings: { agent: message.agent, model: message.model } })
      if (!typed.length) return
      const reply = await hook(session, "UserPromptSubmit", { prompt: typed.map((part) => part.text).join("\n") })
      if (reply.reason) throw new Error(reply.reason)
      if (reply.additionalContext) {
        parts.push({ ...typed[0], id: `${parts.at(-1).id}c`, text: reply.additionalContext, synthetic: true })
      }
    },

    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      const page = sessionID && (await pageOf(await sessionOf(sessionID), "compact"))
      if (page) system.push(page)
    },

    async "experimental.session.compacting"({ sessionID }) {
      ;(await sessionOf(sessionID)).page = undefined
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const call = { tool_name: tool, tool_input: args, tool_use_id: callID }
      const reply = await hook(await sessionOf(sessionID), "PreToolUse", call)
      if (reply.permissionDecision === "deny") throw new Error(reply.permissionDecisionReason)
    },

    // The result of an MCP tool comes as a list of blocks, and any other as one text.
    async "tool.execute.after"({ tool, sessionID, callID, args }, result) {
      const blocks = result.content?.filter((block) => block.type === "text")
      const text = blocks ? blocks.map((block) => block.text).join("\n") : (result.output ?? "")
      const call = { tool_name: tool, tool_input: args, tool_use_id: callID, exit_code: result.metadata?.exit }
      const reply = await hook(await sessionOf(sessionID), "PostToolUse", { ...call, tool_response: text })
      const shown = [reply.updatedToolOutput ?? text, reply.additionalContext].filter(Boolean).join("\n\n")
      if (shown === text) return
      if (blocks) result.content = [{ type: "text", text: shown }, ...result.content.filter((b) => b.type !== "text")]
      else result.output = shown
    },

    async "experimental.text.complete"({ sessionID }, { text }) {
      ;(await sessionOf(sessionID)).said = text
    },

    async event({ event }) {
      const session = await sessions.get(event.properties?.sessionID)
      if (session && event.type === "session.error" && event.properties.error?.name !== "ContextOverflowError") {
        session.isWorking = false // as when the user interrupts, which is no stop to argue with
      } else if (session && event.type === "session.idle") {
        session.stopping ??= stop(session)
          .catch(() => {})
          .finally(() => (session.stopping = undefined))
      }
    },

    async dispose() {
      for (const session of await Promise.all(sessions.values())) {
        await session.stopping
        if (sessions.delete(session.id) && !session.ids.agent_id) await hook(session, "SessionEnd")
      }
    },
  }
}
