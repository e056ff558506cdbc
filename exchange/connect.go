package exchange

import (
	"errors"
	"math"

	"github.com/headrace/headrace/pool"
)

// Connect makes the writers and gates of an edge in one process. The caller
// closes each. If the budget is short, the [*pool.ShortageError] gives the need
// of the whole edge.
func Connect(budget *pool.Global, edge Edge, config Config) (_ []*Writer, _ []*Gate, err error) {
	if edge.ends != bothEnds {
		return nil, nil, errors.New("an edge with one end in another process needs package remote")
	}
	buffers, err := MemoryFor(1, config, edge)
	if err != nil {
		return nil, nil, err
	}
	var writers []*Writer
	var gates []*Gate
	defer func() {
		if err == nil {
			return
		}
		shortage, short := errors.AsType[*pool.ShortageError](err)
		for _, w := range writers {
			w.Fail(err)
			if short {
				shortage.Free += w.buffers.share.Required
			}
		}
		for _, g := range gates {
			g.Fail(err)
		}
		if short {
			shortage.Needed = int(min(buffers.Required, math.MaxInt))
		}
	}()

	for producer := range edge.producers {
		w, err := NewWriter(budget, count(edge.Targets(producer)), config)
		if err != nil {
			return nil, nil, err
		}
		writers = append(writers, w)
	}
	attached := make([]int, edge.producers)
	var channels []*Channel
	for consumer := range edge.consumers {
		channels = channels[:0]
		for producer, to := edge.Sources(consumer); producer < to; producer++ {
			channels = append(channels, writers[producer].Channel(attached[producer]))
			attached[producer]++
		}
		g, err := NewGate(budget, channels, config)
		if err != nil {
			return nil, nil, err
		}
		gates = append(gates, g)
	}
	return writers, gates, nil
}
