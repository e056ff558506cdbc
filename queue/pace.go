package queue

import (
	"runtime"
	"sync/atomic"
	"time"
)

// With more goroutines than processors, a producer can fill the budget in one time
// slice while the consumers wait for theirs. Every record then goes through main
// memory. So a producer that gets ahead yields, and records are read from the cache.
// A Typed reuses no memory, and gains nothing by that.
const (
	// lead is a backlog that a core's cache holds with ease.
	lead = 256 << 10
	// If every yield for busyTime has been slow, the processors have other work. Yielding
	// to that would only hold producers up, so it is left off for restTime.
	slowYield = 5 * time.Millisecond
	busyTime  = 50 * time.Millisecond
	restTime  = 2 * time.Second
)

// A pace decides when producers yield. A lost update costs only a yield more or less.
type pace struct {
	// These are durations, in a type that is aligned on 32-bit targets too.
	slowSince atomic.Int64 // or 0, if the latest yield was quick
	restUntil atomic.Int64
}

func (p *pace) shouldYield(backlog int64, clock *clock) bool {
	return backlog > lead && clock.now() >= time.Duration(p.restUntil.Load())
}

// yield must be called with no lock.
func (p *pace) yield(clock *clock) {
	began := clock.now()
	runtime.Gosched()
	p.yielded(began, clock.now())
}

func (p *pace) yielded(began, ended time.Duration) {
	switch since := time.Duration(p.slowSince.Load()); {
	case ended-began < slowYield:
		p.slowSince.Store(0)
	case since == 0:
		p.slowSince.Store(int64(ended))
	case ended-since > busyTime:
		p.restUntil.Store(int64(ended + restTime))
	}
}
