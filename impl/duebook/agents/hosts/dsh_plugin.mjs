// Passes dsh's events to the Duebook bridge (dsh_bridge.py), and does what the bridge says. It decides nothing.
import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { createInterface } from 'node:readline'

export const name = 'duebook'
export const inject = ['agents', 'sessions', 'tools']

const MODES = ['read-only', 'workspace-write', 'danger-full-access']

export async function apply(ctx, { bridge: [program, ...args] }) {
  const replies = new Map()
  let bridge, restart, disposed, registered
  let failures = 0

  const tell = (message) => bridge?.stdin.write(JSON.stringify(message) + '\n')
  const about = (agent) => ({ header: agent.session.header, status: agent.status })
  const ask = (event, fields, patienceMs) =>
    new Promise((resolve) => {
      if (!bridge) return resolve({})
      const id = randomUUID()
      replies.set(id, resolve)
      setTimeout(hear, patienceMs, { id }).unref()
      tell({ event, id, ...fields })
    })

  const message = (id, text) => ({ id, role: 'user', content: [{ type: 'text', text }], source: { kind: name } })
  const receipt = async (id, agent, taken) =>
    tell({ event: 'receipt', id, handed_over: await taken.then(() => ctx.sessions.flush(agent.session)).catch(() => false) })

  async function follow(agent, { id, text, interrupt }) {
    if (interrupt) {
      agent.cancel({ kind: 'hook', reason: 'Duebook aborted a hung tool call' }, { keepInbox: true })
    }
    agent.followup(message(id, text))
  }

  const logged = (agent, id) =>
    new Promise((resolve, reject) => {
      const stop = ctx.on('session/event', (session, { type, data }) => {
        if (session !== agent.session || (type !== 'turn/end' && data?.id !== id)) return
        stop()
        type === 'turn/end' ? reject() : resolve()
      })
    })

  function hear(said) {
    if (said.load) return ctx.get('sessionController')?.resolveAgent(said.load).catch(() => {})
    if (said.conversation) {
      const agent = ctx.agents.get(said.conversation)
      return receipt(said.id, agent, follow(agent, said))
    }
    replies.get(said.id)?.(said)
    replies.delete(said.id)
  }

  const register = (tool) =>
    ctx.tools.register({
      ...tool,
      output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
      async execute(input, { agent, callId, signal }) {
        const mode = ctx.get('sandboxPolicy')?.resolve({ session: agent.session }).mode
        const call = (fields) => ask('call', { tool: tool.name, input, mode, ...about(agent), ...fields }, 120_000)
        let { result, question } = await call()
        if (question) {
          const approval = ctx.get('approval')
          const canAsk = approval?.effectivePolicy(agent.session) === 'ask'
          const request = { agent, toolName: tool.name, callId, reason: question, signal }
          ;({ result } = await call({ answer: canAsk ? await approval.request(request) : 'unavailable' }))
        }
        if (!result) throw new Error('Duebook did not answer. List the schedules before you try again.')
        return result
      },
    })

  async function start() {
    // Detached, so that Ctrl-C does not reach it. It leaves when its input closes.
    bridge = spawn(program, args, { stdio: ['pipe', 'pipe', 'inherit'], detached: true, windowsHide: true })
    bridge.on('error', (error) => console.error(`duebook: ${error.message}`))
    bridge.stdin.on('error', () => {})
    bridge.on('close', () => {
      bridge = undefined
      for (const id of [...replies.keys()]) hear({ id })
      if (!disposed) restart = setTimeout(start, 1000 * 2 ** Math.min(failures++, 8)).unref()
    })
    createInterface({ input: bridge.stdout }).on('line', (line) => hear(JSON.parse(line)))
    const { execPath, argv } = process
    const { tools } = await ask('hello', { execPath, argv, profile: ctx.get('profileContext')?.name }, 25_000)
    if (!tools || disposed) return bridge?.kill()
    failures = 0
    registered ??= tools.map(register)
    for (const agent of ctx.agents.list()) tell({ event: 'status', ...about(agent) })
  }

  ctx.effect(() => () => {
    disposed = true
    clearTimeout(restart)
    bridge?.stdin.end()
  })
  ctx.on('agent/created', async ({ agent }) => void tell({ event: 'status', ...about(agent) }))
  ctx.on('agent/status', ({ agent }) => void tell({ event: 'status', ...about(agent) }))
  ctx.on('agent/disposed', ({ agent }) => void tell({ event: 'disposed', ...about(agent) }))
  ctx.on('agent/pre-step', async ({ agent }, next) => {
    const decision = await next()
    const { id, text } = decision.kind === 'enter' ? await ask('step', about(agent), 10_000) : {}
    if (!text) return decision
    receipt(id, agent, logged(agent, id))
    return { ...decision, messages: [...decision.messages, message(id, text)] }
  })
  ctx.on('tools/execute', async ({ agent }, next) => {
    const id = randomUUID()
    if (agent) tell({ event: 'tool_began', id, ...about(agent) })
    try {
      return await next()
    } finally {
      if (agent) tell({ event: 'tool_ended', id, ...about(agent) })
    }
  })

  // In a resumed run, neither the settings nor the conversation's own log may lift the mode above this one.
  const ceiling = process.env.DUEBOOK_DSH_CEILING
  if (ceiling) {
    ctx.inject(['sandboxPolicy'], ({ sandboxPolicy }) => {
      const resolve = sandboxPolicy.resolve.bind(sandboxPolicy)
      sandboxPolicy.resolve = (request) => {
        const policy = resolve(request)
        return MODES.indexOf(policy.mode) > MODES.indexOf(ceiling) ? { ...policy, mode: ceiling } : policy
      }
    })
  }

  await start()
  ctx.inject(['sessionController', 'workspaceRegistry'], ({ workspaceRegistry }) => {
    tell({ event: 'can_load', archived: workspaceRegistry.archivedSessionIds })
  })
}
