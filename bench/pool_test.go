package bench

import (
	"runtime"
	"sync"
	"testing"
)

const (
	poolCapacity       = 1024
	poolBatch          = 64
	nearlyFullCapacity = 4096
	nearlyFullHeld     = nearlyFullCapacity - 8
)

// poolLoops is one pool with the timed loops. An op, one get and one release,
// takes a few nanoseconds, so each implementation spells the loops out and calls
// its pool directly: an interface or a type parameter would cost as much again.
type poolLoops interface {
	// single gets and releases one buffer, n times. Goroutines may call it at once.
	single(n int)
	// batch gets poolBatch buffers and releases them in that order, until n are done.
	batch(n int)
	// send gets n buffers and puts them on a handoffRing.
	send(n int)
	// receive takes n buffers from that ring and releases them.
	receive(n int)
	// hold gets nearlyFullHeld buffers and keeps them.
	hold()
	// churn releases a random held buffer and gets another in its place, n times.
	churn(n int)
}

var poolImpls = []struct {
	name string
	// open returns a pool whose buffers, of segmentSize bytes, are all allocated and free.
	open func(b *testing.B, capacity int) poolLoops
}{
	{"headrace", openHeadracePool},
	{"headrace-cache", openCachedPool},
	{"syncpool", openSyncPool},
	{"mutex", openMutexPool},
	{"chan", openChanPool},
	{"puddle", openPuddlePool},
	{"two-cas", openCASFloor},
}

var poolCases = []struct {
	name     string
	capacity int
	prepare  func(poolLoops) (run func(n int))
}{
	{"single", poolCapacity, func(p poolLoops) func(int) { return p.single }},
	{"batch64", poolCapacity, func(p poolLoops) func(int) { return p.batch }},
	{"parallel", poolCapacity, func(p poolLoops) func(int) {
		return func(n int) {
			var group sync.WaitGroup
			workers := runtime.GOMAXPROCS(0)
			for i := range workers {
				group.Go(func() { p.single(share(n, workers, i)) })
			}
			group.Wait()
		}
	}},
	{"handoff", poolCapacity, func(p poolLoops) func(int) {
		return func(n int) {
			var group sync.WaitGroup
			group.Go(func() { p.send(n) })
			p.receive(n)
			group.Wait()
		}
	}},
	{"nearly-full", nearlyFullCapacity, func(p poolLoops) func(int) {
		p.hold()
		return p.churn
	}},
}

// One op is one get and one release. With several goroutines, its time is the
// wall time divided by the ops of them all.
func BenchmarkPool(b *testing.B) {
	for _, c := range poolCases {
		for _, impl := range poolImpls {
			b.Run(c.name+"/impl="+impl.name, func(b *testing.B) {
				timeOps(b, c.prepare(impl.open(b, c.capacity)), func(int) {})
			})
		}
	}
}

// heldPicker is a linear congruential generator. It inlines to two
// multiplications, and gives every implementation the same sequence.
type heldPicker uint32

// next returns a random index below nearlyFullHeld.
func (p *heldPicker) next() int {
	*p = *p*1664525 + 1013904223
	return int(uint64(*p) * nearlyFullHeld >> 32)
}
