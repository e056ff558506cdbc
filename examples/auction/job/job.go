// Package job is the auction example's dataflow, which runs in one process or in a cluster.
//
//	generate ──bids──► vet ──by auction──► join ──by category──► window ──► write
//	    └───────auctions, by auction────────┘
package job

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
)

const (
	auctionEvery, lifetime, windowLength  = 25, 2500, 10_000 // in event time
	seed, categories, minPrice, eventSize = 1, 20, 10, 32
)

// An event is a bid, or the start of an auction, which is named by that Time.
type event struct{ Time, Auction, Category, Price int64 }

func eventAt(n int64) event {
	random := int64(rand.NewPCG(seed, uint64(n)).Uint64() >> 1)
	if n%auctionEvery == 0 {
		return event{Time: n, Auction: n, Category: 1 + random%categories}
	}
	return event{Time: n, Auction: max(0, n/auctionEvery-random%(lifetime/auctionEvery)) * auctionEvery, Price: random >> 32 % 1000}
}

func decode(b []byte) event {
	get := func(at int) int64 { return int64(binary.LittleEndian.Uint64(b[at:])) }
	return event{get(0), get(8), get(16), get(24)}
}

type windows map[windowKey]total
type windowKey struct{ Start, Category int64 }
type total struct{ Bids, Sum, Highest int64 }

func (w windows) add(bid event) {
	key := windowKey{bid.Time - bid.Time%windowLength, bid.Category}
	old := w[key]
	w[key] = total{old.Bids + 1, old.Sum + bid.Price, max(old.Highest, bid.Price)}
}

// close removes the windows that are complete at a watermark, and returns a line for each.
func (w windows) close(mark int64) (lines [][]byte) {
	for key, t := range w {
		if key.Start+windowLength-1 <= mark {
			lines = append(lines, fmt.Appendf(nil, "window=%d category=%d bids=%d sum=%d highest=%d\n", key.Start, key.Category, t.Bids, t.Sum, t.Highest))
			delete(w, key)
		}
	}
	return lines
}

// Options say where the output goes, and how many Events there are. A Rate of 0 is no limit.
type Options struct {
	Dir          string
	Events, Rate int64
	Parallelism  int
}

// New returns the job.
func New(o Options, config dataflow.Config) (*dataflow.Job, error) {
	var b failover.Builder
	b.Operator("generate", 1)
	for _, name := range []string{"vet", "join", "window", "write"} {
		b.Operator(name, o.Parallelism)
	}
	for _, edge := range [][2]string{{"generate", "vet"}, {"generate", "join"}, {"vet", "join"}, {"join", "window"}} {
		b.Connect(edge[0], edge[1], failover.AllToAll, failover.Pipelined)
	}
	b.Connect("window", "write", failover.Pointwise, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	return dataflow.New(graph, dataflow.Operators{
		"generate": dataflow.Stateful(o.generate, nil),
		"vet":      dataflow.Stateless(vet),
		"join":     dataflow.Stateful(join, byKey[map[int64]auction](func(id int64) int64 { return id })),
		"window":   dataflow.Stateful(window, byKey[windows](func(k windowKey) int64 { return k.Category })),
		"write":    dataflow.Stateless(sink(o.Dir).write).WithCommit(sink(o.Dir).publish),
	}, config)
}

func owner(key int64, tasks int) int {
	return dataflow.Target(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), uint64(key)), tasks)
}

func send(ctx context.Context, out *exchange.Writer, key int64, e event) error {
	target, put := owner(key, out.Targets()), binary.LittleEndian.AppendUint64
	record := put(put(out.AvailableBuffer(target, eventSize), uint64(e.Time)), uint64(e.Auction))
	return out.Write(ctx, target, put(put(record, uint64(e.Category)), uint64(e.Price)))
}

func (o Options) generate(ctx context.Context, t *dataflow.Task, next *int64) (err error) {
	auctions, bids := t.Output("join"), t.Output("vet")
	for start, first := time.Now(), *next; err == nil && *next < o.Events; {
		if e := eventAt(*next); e.Time == e.Auction {
			err = send(ctx, auctions, e.Auction, e)
		} else {
			err = send(ctx, bids, e.Time, e)
		}
		if *next++; err == nil && *next%256 == 0 {
			if err = t.Watermark(ctx, *next/windowLength*windowLength-1); err == nil && o.Rate > 0 {
				_, _, err = t.Await(ctx, time.After(time.Duration(1e9*float64(*next-first)/float64(o.Rate))-time.Since(start)))
			}
		}
		err = cmp.Or(err, t.Ready(ctx))
	}
	return err
}

func vet(ctx context.Context, t *dataflow.Task) error {
	out := t.Output("join")
	for record, err := range t.Records(ctx) {
		if err == nil && decode(record).Price >= minPrice {
			err = send(ctx, out, decode(record).Auction, decode(record))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// An auction's Bids wait until it has come, with its Category.
type auction struct {
	Category int64
	Bids     []event
}

func join(ctx context.Context, t *dataflow.Task, auctions *map[int64]auction) error {
	out := t.Output("window")
	t.Handle(dataflow.Handlers{Watermark: func(mark int64) error {
		maps.DeleteFunc(*auctions, func(id int64, _ auction) bool { return id+lifetime <= mark })
		return nil
	}})
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		e := decode(record)
		a, ready := (*auctions)[e.Auction], []event{e}
		if t.From() == "generate" {
			a, ready = auction{Category: e.Category}, a.Bids
			(*auctions)[e.Auction] = a
		} else if a.Category == 0 {
			(*auctions)[e.Auction], ready = auction{Bids: append(a.Bids, e)}, nil
		}
		for _, bid := range ready {
			bid.Category = a.Category
			if err := send(ctx, out, a.Category, bid); err != nil {
				return err
			}
		}
	}
	return nil
}

func window(ctx context.Context, t *dataflow.Task, open *windows) error {
	t.Handle(dataflow.Handlers{Watermark: func(mark int64) error {
		_, err := t.Output("write").WriteBatch(ctx, 0, open.close(mark))
		return err
	}})
	for record, err := range t.Records(ctx) {
		if err != nil {
			return err
		}
		open.add(decode(record))
	}
	return nil
}

// byKey rescales a map, of whose entries each task takes those that are now sent to it.
func byKey[M ~map[K]V, K comparable, V any](key func(K) int64) func(*dataflow.Task, *M, *M, bool) error {
	return func(t *dataflow.Task, state, saved *M, _ bool) error {
		maps.DeleteFunc(*saved, func(k K, _ V) bool { return owner(key(k), t.Parallelism) != t.Index })
		maps.Copy(*state, *saved)
		return nil
	}
}
