package channel

import (
	"sync"

	"github.com/headrace/headrace/pool"
)

// A Large is a record that is larger than a segment, and lies in one block for
// all the queues that it is in.
//
// If its writer's pool has no room, it starts as a promise, with no block. A gate
// that reaches it asks, and the waiting writer makes the copy. Invariants:
//   - Until it is pinned, it has a block only while some gate has asked for it or
//     reads it. A gate asks for one record at a time, so that bounds the memory.
//   - Once the last gate has lent it out, it is that gate's record: the budget is
//     charged for it, and it no longer holds its writer back.
//   - Once any reader has it, or it is pinned, it cannot be withdrawn.
type Large struct {
	length   int
	flags    Flags
	producer *Producer

	mu             sync.Mutex
	block          *Block
	lease          pool.Lease
	refs           int // its entries, and the writer
	unasked, users int // its entries that have not been reached, and those that have

	unlent int // its entries that no gate has lent out

	pinned, delivered, withdrawn bool
	passed                       bool // to the gates
	lost                         bool // a consumer may still be reading it, whatever refs says
}

// NewLarge takes a filled block and the lease that pays for it. The caller releases the result.
func NewLarge(p *Producer, block *Block, lease pool.Lease, flags Flags) *Large {
	p.Larges.Inc()
	block.large = Large{length: len(block.Data), flags: flags, producer: p, block: block, lease: lease, refs: 1, pinned: true}
	return &block.large
}

// Promise returns a record without its bytes. The caller releases it.
func Promise(p *Producer, length int, flags Flags) *Large {
	p.Larges.Inc()
	return &Large{length: length, flags: flags, producer: p, refs: 1}
}

// Demand reports whether a gate waits for the copy, and whether any has yet to reach the record.
func (l *Large) Demand() (asked, unreached bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.users > 0 && l.block == nil, l.unasked > 0
}

// Pin makes the block stay until the end, and reports whether there is one.
func (l *Large) Pin() (filled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pinned = true
	return l.block != nil
}

// Fill takes the copy, unless block is nil, and a lease in place of the one it had.
func (l *Large) Fill(block *Block, lease pool.Lease) {
	l.mu.Lock()
	if block != nil {
		l.block = block
	}
	if l.refs > 0 {
		l.lease, lease = lease, l.lease
	}
	l.mu.Unlock()
	lease.Release()
}

// lend follows a gate's lending of the record to its task.
func (l *Large) lend() {
	l.mu.Lock()
	l.unlent--
	passes := l.unlent == 0 && l.refs > 0 && l.pinned && l.block != nil && !l.passed
	if !passes {
		l.mu.Unlock()
		return
	}
	producer, bytes := l.producer, cap(l.block.Data)
	l.passed = true
	l.mu.Unlock()
	producer.Larges.Dec()
	l.Fill(nil, producer.Account.Budget.Charge(int64(bytes)))
}

// Withdraw keeps the record from all readers, unless one has it already. Its queues must then retract it.
func (l *Large) Withdraw() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawn = !l.delivered
	return l.withdrawn
}

// Release drops the writer's reference.
func (l *Large) Release() {
	l.mu.Lock()
	l.unlockAndDrop()
}

func (l *Large) join() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refs++
	l.unasked++
	l.unlent++
}

// reach returns the bytes for an entry's consumer, or nil if it must wait.
func (l *Large) reach(e *entry, mayAsk bool) (data []byte, promised bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !e.reached && (mayAsk || l.pinned && l.block != nil) {
		e.reached = true
		l.unasked--
		l.users++
	}
	if !e.reached || l.block == nil || l.withdrawn {
		return nil, true
	}
	l.delivered = true
	return l.block.Data, !l.pinned
}

// leave follows the end of an entry.
func (l *Large) leave(e *entry, lost bool) {
	l.mu.Lock()
	if !e.lent {
		l.unlent--
	}
	if l.lost = l.lost || lost; e.reached {
		l.users--
	} else {
		l.unasked--
	}
	l.unlockAndDrop()
}

func (l *Large) unlockAndDrop() {
	var lease pool.Lease
	l.refs--
	block, producer, over, lost, passed := l.block, l.producer, l.refs == 0, l.lost, l.passed
	if over || !l.pinned && l.users == 0 {
		l.block, l.lease, lease = nil, lease, l.lease
	}
	l.mu.Unlock()
	if over && block != nil && !lost {
		block.Recycle()
	}
	if over && !passed {
		producer.Larges.Dec()
	}
	lease.Release()
}
