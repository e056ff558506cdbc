package exchange

import (
	"math/bits"
	"sync/atomic"

	"github.com/headrace/headrace/internal/fifo"
)

// A rota is the order in which a gate serves its inputs.
type rota struct {
	listed fifo.Ring[*input] // belongs to the gate's owner
	bells  []atomic.Uint64   // one bit for each input, which any goroutine may set
	few    [1]atomic.Uint64  // the bells of most gates
	urgent fifo.Roster[*input]
}

func (r *rota) init(inputs int) {
	if r.bells = r.few[:]; inputs > 64 {
		r.bells = make([]atomic.Uint64, (inputs+63)/64)
	}
}

// ring asks for a turn, and reports whether the gate has to be woken.
func (r *rota) ring(index int) bool { return r.bells[index/64].Or(1<<(index%64)) == 0 }

// collect lists the inputs that have rung.
func (r *rota) collect(inputs []input) {
	for i := range r.bells {
		if r.bells[i].Load() == 0 {
			continue
		}
		for rung := r.bells[i].Swap(0); rung != 0; rung &= rung - 1 {
			r.list(&inputs[i*64+bits.TrailingZeros64(rung)])
		}
	}
}

func (r *rota) list(in *input) {
	if !in.listed {
		in.listed = true
		r.listed.Push(in)
	}
}

// next returns the input whose turn it is, or nil.
func (r *rota) next(inputs []input) *input {
	if r.listed.Len() == 0 {
		if r.collect(inputs); r.listed.Len() == 0 {
			return nil
		}
	}
	in := r.listed.Pop()
	in.listed = false
	return in
}
