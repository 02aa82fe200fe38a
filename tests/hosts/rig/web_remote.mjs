// Stands for the browser: it answers the requests of dsh's sdk profile by the calls that the web page makes.
import { createInterface } from 'node:readline'

export const inject = ['sessionController']

export function apply(ctx) {
  const controller = ctx.sessionController
  const lines = createInterface({ input: process.stdin })
  ctx.effect(() => () => lines.removeAllListeners())
  lines
    .on('close', () => process.kill(process.pid, 'SIGINT'))
    .on('line', async (line) => {
      const { id, method, params } = JSON.parse(line)
      if (method === 'session/prompt') {
        const { sessionId, contentBlocks: content } = params
        if (!ctx.get('agents').get(sessionId)) await controller.create({ sessionId, cwd: process.cwd() })
        await controller.prompt({ sessionId, requestId: id, mode: 'queue', content }, new AbortController().signal)
      }
      console.log(JSON.stringify({ id }))
    })
}
