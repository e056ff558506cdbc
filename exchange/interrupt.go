package exchange

import "github.com/headrace/headrace/internal/signal"

// Interrupt has the gate's Interrupt handler run before the next record, even while
// the task waits for input or for room in its outputs. Any goroutine may call it, and
// calls that come before the handler has begun count as one.
func (g *Gate) Interrupt() {
	g.interrupted.Store(true)
	g.alarm()
}

func (g *Gate) runInterrupt() error {
	if g.handlers.Interrupt == nil {
		return nil
	}
	g.publishOutputs() // the handler may take its time
	if g.isIdle {
		g.idle.Stop()
		defer g.idle.Start()
	}
	return signal.NotEOF(g.handlers.Interrupt())
}
