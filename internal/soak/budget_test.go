package soak_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/internal/soak"
	"github.com/headrace/headrace/pool"
)

var budgetSeeds = flag.Uint64("seeds", 60, "how many crowded budgets are tried")

// Edges with large records, broadcasts and aligned barriers share a budget that has
// little or nothing to spare with pools that borrow and lease. All pause and restart.
func TestCrowdedBudgetBoundsKeepsItsGuaranteesAndEnds(t *testing.T) {
	t.Parallel()
	for n := range *budgetSeeds {
		t.Run(fmt.Sprint(*seed+n), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newCrowd(t, dice{rand.New(rand.NewPCG(*seed+n, 0))}).run() })
		})
	}
}

type dice struct{ *rand.Rand }

func (d dice) fork() dice                 { return dice{rand.New(rand.NewPCG(d.Uint64(), 0))} }
func (d dice) pick[T any](choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) pause(oneIn int) {
	if d.IntN(oneIn) == 0 {
		time.Sleep(time.Duration(d.Int64N(int64(d.pick(time.Millisecond, time.Millisecond, time.Second)))))
	}
}

// A crowd is all that shares one budget.
type crowd struct {
	dice
	t       *testing.T
	ctx     context.Context
	budget  *pool.Global
	link    *xt.Link
	linking sync.Mutex
	edges   []*crowdEdge

	large       int   // the size of every large record
	mostCharged int64 // outside the segments
	guaranteed  bool
	// A write that is cancelled may have to queue its record. While the two differ, one may be.
	restartsBegun, restartsEnded atomic.Int64
}

const (
	borrowers, borrowerShare, residentShare = 2, 2, 3
	recordsPerWriter, recordsPerBarrier     = 40, 13
)

func newCrowd(t *testing.T, d dice) *crowd {
	c := &crowd{dice: d, t: t, large: d.pick(2, 5, 30)*segmentSize + d.IntN(segmentSize), guaranteed: d.IntN(2) == 0}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Minute)
	t.Cleanup(cancel)
	c.ctx = ctx
	total := borrowers*borrowerShare + residentShare + d.pick(0, 0, 1, 8, 60)
	for range 1 + d.IntN(3) {
		e := c.newEdge()
		c.edges, total = append(c.edges, e), total+e.required
	}
	var err error
	c.budget, err = pool.NewGlobal(pool.Config{
		Memory: int64(total * segmentSize), SegmentSize: segmentSize, Headroom: d.pick(0, 1.0/16), RequestTimeout: pool.NoTimeout,
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		synctest.Wait()
		s := c.budget.Stats()
		assert.Zero(t, int64(s.Pools+s.Held+s.Required)+s.Leased+s.Charged, "memory is left: %+v", s)
		assert.NoError(t, c.budget.Close())
	})
	c.link = d.pick(xt.Pipe, xt.Path{RoundTrip: 2 * time.Millisecond}.Transport()).Link(t, c.budget, c.budget)
	return c
}

func (c *crowd) run() {
	resident, err := c.budget.NewLocal(pool.LocalConfig{Required: residentShare, Max: residentShare})
	require.NoError(c.t, err)
	defer resident.Close()
	for _, e := range c.edges {
		if e.budget = c.budget; c.guaranteed {
			e.budget, err = c.budget.Guarantee(e.required)
			require.NoError(c.t, err)
			defer e.budget.Close()
		}
	}
	var neighbours, others sync.WaitGroup
	busy, done := context.WithCancel(c.ctx)
	defer neighbours.Wait()
	defer done()
	for range borrowers {
		d := c.fork()
		neighbours.Go(func() { c.borrow(busy, d) })
	}
	d := c.fork()
	neighbours.Go(func() { c.reside(busy, d, resident) })
	for _, e := range c.edges[1:] {
		others.Go(e.run)
	}
	if c.guaranteed { // the others must end however much this one holds
		c.edges[0].beforeReading = others.Wait
	}
	c.edges[0].run()
	others.Wait()
}

func (c *crowd) checkBound() {
	// A record that has been read is charged until its writer has had a chance to run.
	for chances := 3; ; chances-- {
		ended := c.restartsEnded.Load()
		s := c.budget.Stats()
		overcharged := s.Charged > c.mostCharged && c.restartsBegun.Load() == ended
		if max(s.Held, s.PeakHeld, s.Allocated) > s.Total || int64(s.InUse*segmentSize)+s.Leased > int64(s.Total*segmentSize) || chances == 0 && overcharged {
			c.t.Errorf("the bound is passed, with records of %d bytes and %d allowed in charges: %+v", c.large, c.mostCharged, s)
		}
		if !overcharged || chances == 0 {
			return
		}
		time.Sleep(time.Nanosecond)
	}
}

// reside checks that the pool which came first never waits for its required buffers.
func (c *crowd) reside(ctx context.Context, d dice, resident *pool.Local) {
	held := make([]buffer.Buffer, residentShare)
	for ctx.Err() == nil && assert.NoError(c.t, resident.TryGetN(held), "%+v", c.budget.Stats()) {
		d.pause(2)
		for _, b := range held {
			b.Release()
		}
		if d.pause(1); d.IntN(4) == 0 {
			c.budget.ReleaseIdle()
		}
	}
}

// borrow has one pool after another take as much as it can, as buffers and as leases.
func (c *crowd) borrow(ctx context.Context, d dice) {
	for ctx.Err() == nil {
		local, err := c.budget.NewLocal(pool.LocalConfig{
			Required: borrowerShare, Max: d.pick(borrowerShare, 20), Ceiling: pool.Unlimited, Overdraft: d.IntN(3),
		})
		if !assert.NoError(c.t, err) {
			return
		}
		lease, err := local.Lease(ctx, int64(1+d.IntN(borrowerShare*segmentSize)))
		assert.True(c.t, err == nil || ctx.Err() != nil, "%v", err)
		stamp, held := xt.Record(d.IntN(1<<20), 0, segmentSize), []buffer.Buffer(nil)
		for err == nil {
			var b buffer.Buffer
			if d.IntN(3) == 0 {
				err = lease.TryGrow(int64(d.IntN(2 * segmentSize)))
			} else if b, err = local.TryGet(); err == nil {
				held = append(held, b)
				copy(b.Bytes()[:segmentSize], stamp)
			}
		}
		c.checkBound()
		if d.pause(1); d.IntN(2) == 0 {
			local.Close()
		}
		for _, b := range held {
			assert.True(c.t, bytes.Equal(stamp, b.Bytes()[:segmentSize]), "a buffer has two owners")
			b.Release()
		}
		lease.Release()
		local.Close()
		d.pause(1)
	}
}

// A crowdEdge is all to all, and is its own failover region.
type crowdEdge struct {
	*crowd
	dice          dice
	config        exchange.Config
	remote        [][]bool // by gate and writer
	required      int
	budget        *pool.Global
	beforeReading func()
}

func (c *crowd) newEdge() *crowdEdge {
	e := &crowdEdge{crowd: c, dice: c.fork(), config: soak.RandomConfig(c.Rand, segmentSize), beforeReading: func() {}}
	writers, gates, remoteInFour := c.pick(1, 2, 3, 8), c.pick(1, 1, 2, 4), c.pick(0, 2, 4)
	e.required = writers * (gates + 1)
	for range gates {
		remote, remotes := make([]bool, writers), 0
		for i := range remote {
			if remote[i] = c.IntN(4) < remoteInFour; remote[i] {
				remotes++
			}
		}
		// While a gate waits for one record, it can lend one that another writer's pool had room for.
		// Blocks are rounded up, and a record that has begun can have one more segment at each end.
		records := min(writers, 2)
		c.mostCharged += int64(records*(c.large+c.large/16+segmentSize) + 2*segmentSize*remotes)
		if e.remote = append(e.remote, remote); remotes > 0 {
			share, err := e.config.Buffers.Gate(remotes)
			require.NoError(c.t, err)
			e.required += share.Required
		}
	}
	return e
}

var errRestart = errors.New("restart")

func (e *crowdEdge) run() {
	for restarts := e.dice.pick(0, 1, 3); restarts >= 0; restarts-- {
		if err := e.attempt(restarts > 0); !errors.Is(err, errRestart) {
			assert.NoError(e.t, err, "%+v, remote %v, %+v", e.config, e.remote, e.budget.Stats())
			return
		}
		time.Sleep(10 * time.Millisecond) // for the connection to let go
		e.restartsEnded.Add(1)
	}
}

func (e *crowdEdge) attempt(fails bool) error {
	var writers []*exchange.Writer
	var gates []*exchange.Gate
	for range e.remote[0] {
		w, err := exchange.NewWriter(e.budget, len(e.remote), e.config)
		if err != nil {
			return err
		}
		defer w.Close()
		writers = append(writers, w)
	}
	for target, remote := range e.remote {
		var channels []*exchange.Channel
		for i, w := range writers {
			if channels = append(channels, w.Channel(target)); remote[i] {
				e.linking.Lock()
				channels[i] = e.link.Carry(channels[i])
				e.linking.Unlock()
			}
		}
		g, err := exchange.NewGate(e.budget, channels, e.config)
		if err != nil {
			return err
		}
		defer g.Close()
		gates = append(gates, g)
	}
	tasks, ctx := errgroup.WithContext(e.ctx)
	targets := make([][]int, len(writers))
	for source, w := range writers {
		for range recordsPerWriter {
			targets[source] = append(targets[source], e.dice.pick(0, e.dice.IntN(len(gates)), e.dice.IntN(len(gates)), exchange.All))
		}
		d := e.dice.fork()
		tasks.Go(func() error { return e.write(ctx, d, w, source, targets[source]) })
	}
	for index, g := range gates {
		d, failAt := e.dice.fork(), -1
		if fails && index == 0 {
			failAt = d.IntN(len(writers) * recordsPerWriter / 2)
		}
		tasks.Go(func() error { return e.read(ctx, d, g, index, targets, failAt) })
	}
	return tasks.Wait()
}

func (e *crowdEdge) write(ctx context.Context, d dice, w *exchange.Writer, source int, targets []int) (err error) {
	for seq, target := range targets {
		if seq%recordsPerBarrier == recordsPerBarrier-1 {
			if _, err := w.Barrier(exchange.Barrier{ID: uint64(seq)}); err != nil {
				return err
			}
		}
		if d.pause(30); d.IntN(2) == 0 {
			select {
			case <-w.Available():
			case <-ctx.Done():
			}
		}
		record := xt.Record(source, seq, d.pick(xt.MinRecord, 100, segmentSize-4, e.large))
		if target != exchange.All && d.IntN(4) == 0 {
			err = w.WriteFrom(ctx, target, bytes.NewReader(record), len(record))
		} else {
			err = w.Write(ctx, target, record)
		}
		if e.checkBound(); err != nil {
			return err
		}
	}
	return w.Finish()
}

func (e *crowdEdge) read(ctx context.Context, d dice, g *exchange.Gate, index int, targets [][]int, failAt int) error {
	next := make([]int, len(targets))
	due := func(source int) int {
		for ; next[source] < recordsPerWriter; next[source]++ {
			if target := targets[source][next[source]]; target == index || target == exchange.All {
				break
			}
		}
		return next[source]
	}
	barriers := 0
	g.Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
		for source := range next {
			if before := next[source]; before > int(b.ID) || due(source) < int(b.ID) {
				return fmt.Errorf("barrier %d came at record %d of writer %d", b.ID, before, source)
			}
			next[source] = int(b.ID)
		}
		barriers++
		return nil
	}})
	e.beforeReading()
	for record, err := range g.Records(ctx) {
		if err != nil {
			return err
		}
		d.pause(20)
		e.checkBound()
		if source, seq, err := xt.Parse(record); err != nil || source != g.Source() || seq != due(source) {
			return fmt.Errorf("channel %d gave record %d of writer %d, want %d: %w", g.Source(), seq, source, next[g.Source()], err)
		}
		next[g.Source()]++
		if failAt--; failAt == -1 {
			e.restartsBegun.Add(1)
			return errRestart
		}
	}
	for source := range next {
		if due(source) < recordsPerWriter || barriers != recordsPerWriter/recordsPerBarrier {
			return fmt.Errorf("the end came at record %d of writer %d, after %d barriers", next[source], source, barriers)
		}
	}
	return nil
}
