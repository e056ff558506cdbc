package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/signal"
)

// A checkpoint has a part for each task.
type checkpoint struct {
	parts           []part
	hasDataInFlight bool
}

type part struct {
	state        state
	gate, writer []byte // nil if the task has none, or had finished
}

// A report is a part whose snapshots may still be filling.
type report struct {
	state        state
	gate, writer *exchange.Snapshot
}

// An order tells a source to send a barrier, or its cancellation.
type order struct {
	exchange.Barrier
	cancel bool
}

// A coordinator takes the checkpoints of one attempt.
type coordinator struct {
	attempt      *attempt
	random       *rand.Rand
	restoredFrom *checkpoint
	orders       []chan order // the latest for each source
	changed      chan struct{}

	mu        sync.Mutex
	current   uint64
	isAborted bool
	reports   []*report
	finals    []*report // which stand for a task in every checkpoint that did not reach it
}

func newCoordinator(a *attempt, random *rand.Rand) *coordinator {
	c := &coordinator{
		attempt: a, random: random, restoredFrom: a.stored, changed: make(chan struct{}, 1),
		reports: make([]*report, len(a.tasks)), finals: make([]*report, len(a.tasks)),
	}
	for range a.Stages[0] {
		c.orders = append(c.orders, make(chan order, 1))
	}
	return c
}

func (c *coordinator) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	signal.Nudge(c.changed)
}

func (c *coordinator) reached(task int, id uint64, r report) {
	c.update(func() {
		if id == c.current {
			c.reports[task] = &r
		}
	})
}

func (c *coordinator) aborted(id uint64) {
	c.update(func() { c.isAborted = c.isAborted || id == c.current })
}

func (c *coordinator) finished(task int, final state) {
	c.update(func() {
		if c.finals[task] = (&report{state: final}); c.reports[task] == nil {
			c.reports[task] = c.finals[task]
		}
	})
}

func (c *coordinator) run(ctx context.Context) error {
	a := c.attempt
	for len(a.Styles) > 0 {
		select {
		case <-time.After(upTo(c.random, 2*time.Millisecond)):
		case <-ctx.Done():
			return nil
		}
		a.lastID++
		style := pick(c.random, a.Styles...)
		c.begin(a.lastID, style)
		if style == Cancelled || style == Superseded {
			a.tally.Aborted++
			continue
		}
		taken, err := c.collect(ctx)
		switch {
		case errors.Is(err, exchange.ErrAborted) && a.Exchange.MaxSnapshotSize < exchange.DefaultConfig().MaxSnapshotSize:
			a.tally.Aborted++
		case err != nil:
			return fmt.Errorf("checkpoint %d: %w", a.lastID, err)
		case style == Counted:
			a.tally.Checkpoints++
		default:
			a.tally.Checkpoints++
			a.stored = taken
		}
	}
	return nil
}

func (c *coordinator) begin(id uint64, style Style) {
	c.update(func() { c.current, c.isAborted, c.reports = id, false, slices.Clone(c.finals) })
	barrier := exchange.Barrier{ID: id}
	switch style {
	case Unaligned:
		barrier.Mode = exchange.Unaligned
	case Deadline:
		barrier.Deadline = time.Now().Add(pick(c.random, 0, upTo(c.random, 200*time.Microsecond), upTo(c.random, 2*time.Millisecond)))
	case Counted:
		barrier.Mode = exchange.Counted
	case Cancelled, Superseded:
		barrier.Mode = pick(c.random, exchange.Aligned, exchange.Counted, exchange.Unaligned)
	}
	for _, orders := range c.orders {
		select {
		case <-orders:
		default:
		}
		if spoils := c.random.IntN(2) == 0; !spoils || style != Superseded {
			orders <- order{barrier, spoils && style == Cancelled}
		}
	}
}

func (c *coordinator) collect(ctx context.Context) (*checkpoint, error) {
	for {
		c.mu.Lock()
		reports, isAborted := slices.Clone(c.reports), c.isAborted
		c.mu.Unlock()
		switch {
		case isAborted:
			return nil, exchange.ErrAborted
		case !slices.Contains(reports, nil):
			return c.save(ctx, reports)
		}
		if err := signal.Wait(ctx, c.changed); err != nil {
			return nil, err
		}
	}
}

func (c *coordinator) save(ctx context.Context, reports []*report) (_ *checkpoint, err error) {
	taken := &checkpoint{}
	save := func(snapshot *exchange.Snapshot) []byte {
		if snapshot == nil || err != nil {
			return nil
		}
		var saved bytes.Buffer
		err = snapshot.Save(ctx, &saved)
		const fixed, perChannel = 24, 8 // see docs/snapshot-format.md
		taken.hasDataInFlight = taken.hasDataInFlight || saved.Len() > fixed+perChannel*slices.Max(c.attempt.Stages)
		return saved.Bytes()
	}
	for _, r := range reports {
		taken.parts = append(taken.parts, part{r.state, save(r.gate), save(r.writer)})
	}
	return taken, err
}
