package bench

import (
	"sync/atomic"
	"testing"
)

// casFloor is not a pool. It knows which slot is free without looking, and pays
// only for one compare-and-swap to take it and one to give it back.
type casFloor struct {
	slots []casSlot
	ring  handoffRing[*casSlot]
}

type casSlot struct {
	inUse atomic.Uint32
	_     [cacheLine - 4]byte
}

func (s *casSlot) get() *casSlot {
	if !s.inUse.CompareAndSwap(0, 1) {
		panic("slot is in use")
	}
	return s
}

func (s *casSlot) release() {
	if !s.inUse.CompareAndSwap(1, 0) {
		panic("slot is free")
	}
}

func openCASFloor(_ *testing.B, capacity int) poolLoops {
	return &casFloor{slots: make([]casSlot, capacity)}
}

func (p *casFloor) single(n int) {
	var own casSlot
	for range n {
		own.get().release()
	}
}

func (p *casFloor) batch(n int) {
	for ; n > 0; n -= poolBatch {
		batch := p.slots[:min(n, poolBatch)]
		for i := range batch {
			batch[i].get()
		}
		for i := range batch {
			batch[i].release()
		}
	}
}

func (p *casFloor) send(n int) {
	for sent := 0; sent < n; sent += handoffBatch {
		batch := p.ring.claim(n - sent)
		slots := p.slots[sent%(handoffBatch*handoffBatches):]
		for i := range batch {
			batch[i] = slots[i].get()
		}
		p.ring.publish()
	}
}

func (p *casFloor) receive(n int) {
	for ; n > 0; n -= handoffBatch {
		for _, slot := range p.ring.await(n) {
			slot.release()
		}
		p.ring.consume()
	}
}

func (p *casFloor) hold() {
	for i := range nearlyFullHeld {
		p.slots[i].get()
	}
}

func (p *casFloor) churn(n int) {
	var picker heldPicker
	for range n {
		slot := &p.slots[picker.next()]
		slot.release()
		slot.get()
	}
}
