package bench

import (
	"runtime"
	"testing"
	"time"
)

const (
	segmentSize = 32 << 10
	cacheLine   = 64
	warmUpTime  = 50 * time.Millisecond
)

type segmentBytes [segmentSize]byte

// cachePad keeps its neighbours off one cache line, and off the adjacent line
// that the processor fetches with it.
type cachePad [2 * cacheLine]byte

// timeOps warms up with growing calls of run, then times run(b.N). Every pool
// and record benchmark goes through it, so none pays for its set-up. After each
// call, and outside the timing, it calls verify.
func timeOps(b *testing.B, run, verify func(n int)) {
	b.ReportAllocs()
	runtime.GC() // Set-up must leave no collection running.
	for n, start := 16, time.Now(); time.Since(start) < warmUpTime; n += n / 2 {
		run(n)
		verify(n)
	}
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
	verify(b.N)
}

// share is worker i's part of n ops that are split evenly among workers.
func share(n, workers, i int) int { return (n + i) / workers }
