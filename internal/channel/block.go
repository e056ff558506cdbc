package channel

import (
	"math/bits"
	"slices"
	"sync"
	"weak"
)

// A Block is memory for one record that no segment holds.
type Block struct {
	Data []byte

	home  *Recycler
	self  weak.Pointer[Block]
	large Large // so that a queued record costs no allocation
}

// A Recycler keeps blocks weakly: a run of large records reuses them, and one
// large record pins nothing. It is safe for concurrent use.
type Recycler struct {
	mu    sync.Mutex
	spare []spareBlock
}

type spareBlock struct {
	block    weak.Pointer[Block]
	capacity int
}

// Exact returns an empty block of the given capacity.
func (r *Recycler) Exact(capacity int) *Block { return r.get(capacity, capacity, capacity) }

// Fitting returns an empty block with room for n bytes, and for no more than twice that.
func (r *Recycler) Fitting(n int) *Block {
	step := 1 << max(0, bits.Len(uint(n))-5) // so that records of similar sizes share
	return r.get(n, 2*n, (n+step-1)/step*step)
}

func (r *Recycler) get(least, most, fresh int) *Block {
	if b := r.reuse(least, most); b != nil {
		b.Data = b.Data[:0]
		return b
	}
	b := &Block{Data: make([]byte, 0, fresh), home: r}
	b.self = weak.Make(b)
	return b
}

func (r *Recycler) reuse(least, most int) *Block {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, spare := range slices.Backward(r.spare) {
		if spare.capacity >= least && spare.capacity <= most {
			r.spare = slices.Delete(r.spare, i, i+1)
			if b := spare.block.Value(); b != nil {
				return b
			}
		}
	}
	return nil
}

// Weak returns a pointer that does not keep the block alive.
func (b *Block) Weak() weak.Pointer[Block] { return b.self }

// Recycle offers the block for another record.
func (b *Block) Recycle() {
	const most = 32
	r := b.home
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spare) == most {
		r.spare = slices.Delete(r.spare, 0, 1)
	}
	r.spare = append(r.spare, spareBlock{b.self, cap(b.Data)})
}
