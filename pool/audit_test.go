package pool

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/internal/signal"
)

// Two goroutines make random calls, and then everything pauses. The books must add
// up, and no wait may end merely because the ledger is made to look at everything again.
func TestNothingIsOverlookedAtAStandstill(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	seeds := 150
	if invariants.Enabled {
		seeds = 30
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newAudit(t, seed).run(rand.New(rand.NewPCG(uint64(seed), 0))) })
		})
	}
}

type audit struct {
	t       *testing.T
	ctx     context.Context
	budgets []*Global // the budget, and guarantees of it
	pools   [12]atomic.Pointer[Local]
	waits   sync.WaitGroup
	ended   atomic.Int32 // waits
	// Overdraft is not waited for, so with it another look can end a wait.
	overdraft int

	mu   sync.Mutex
	undo []func() // releases and cancellations
}

func newAudit(t *testing.T, seed int) *audit {
	budget, err := NewGlobal(Config{Memory: 64 * []int64{12, 32, 200}[seed%3], SegmentSize: 64, Headroom: 0.1, RequestTimeout: NoTimeout})
	require.NoError(t, err)
	a := &audit{t: t, overdraft: seed % 5 / 4 * 2, budgets: []*Global{budget, budget, budget}}
	for range seed % 4 {
		region, err := budget.Guarantee(budget.ledger.total / 6)
		require.NoError(t, err)
		a.budgets = append(a.budgets, region)
	}
	return a
}

func (a *audit) run(random *rand.Rand) {
	ctx, cancel := context.WithCancel(a.t.Context())
	defer cancel()
	a.ctx = ctx
	for range 60 {
		var group sync.WaitGroup
		for range 2 {
			random := rand.New(rand.NewPCG(random.Uint64(), 0))
			group.Go(func() {
				for range random.IntN(8) {
					a.act(random)
				}
			})
		}
		group.Wait()
		a.check()
	}
	cancel()
	a.waits.Wait()
	for _, undo := range a.undo {
		undo()
	}
	a.check()
	require.NoError(a.t, a.budgets[0].Close())
	require.Zero(a.t, a.budgets[0].Stats().Held)
}

func (a *audit) later(undo func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.undo = append(a.undo, undo)
}

func (a *audit) undoOne(random *rand.Rand) {
	undo := func() {}
	a.mu.Lock()
	if len(a.undo) > 0 {
		i := random.IntN(len(a.undo))
		undo = a.undo[i]
		a.undo = slices.Delete(a.undo, i, i+1)
	}
	a.mu.Unlock()
	undo()
}

func (a *audit) keep(err error, buffers ...buffer.Buffer) {
	for _, b := range buffers {
		if err == nil {
			a.later(b.Release)
		}
	}
}

func (a *audit) wait(call func(context.Context)) {
	ctx, cancel := context.WithCancel(a.ctx)
	a.later(cancel)
	a.waits.Go(func() { call(ctx); a.ended.Add(1) })
}

func (a *audit) act(random *rand.Rand) {
	total, at := a.budgets[0].ledger.total, &a.pools[random.IntN(len(a.pools))]
	required, n := 1+random.IntN(total/8), 1+random.IntN(1+random.IntN(total/2))
	share, ceiling := Share{required, required + random.IntN(total)}, []int{0, 0, n, Unlimited}[random.IntN(4)]
	p, buffers, bytes := at.Load(), make([]buffer.Buffer, n), int64(random.IntN(64*n))
	if p == nil {
		config := LocalConfig{Share: share, Ceiling: ceiling, Overdraft: random.IntN(1 + a.overdraft)}
		if p, err := a.budgets[random.IntN(len(a.budgets))].NewLocal(config); err == nil && !at.CompareAndSwap(nil, p) {
			p.Close()
		}
		return
	}
	switch random.IntN(21) {
	case 0:
		at.Store(nil)
		p.Close()
	case 1:
		_ = p.Resize(share)
	case 2:
		p.SetCeiling(ceiling)
	case 3:
		charge := a.budgets[0].Charge(bytes)
		a.later(charge.Release)
	case 4:
		a.keep(p.TryGetN(buffers), buffers...)
	case 5:
		lease, _ := p.TryLease(bytes)
		a.later(lease.Release)
	case 6, 7:
		a.wait(func(ctx context.Context) { b, err := p.Get(ctx); a.keep(err, b) })
	case 8, 9:
		a.wait(func(ctx context.Context) { a.keep(p.GetN(ctx, buffers), buffers...) })
	case 10:
		a.wait(func(ctx context.Context) { lease, _ := p.Lease(ctx, bytes); a.later(lease.Release) })
	case 11:
		a.wait(func(ctx context.Context) { _ = signal.Wait(ctx, p.Available()) })
	case 12:
		a.wait(func(ctx context.Context) { _ = signal.Wait(ctx, p.AvailableN(n)) })
	case 13:
		if cache, err := p.NewCache(1 + random.IntN(required)); err == nil {
			for range 3 {
				fillCache(cache, n)
			}
			a.later(cache.Close)
		}
	default:
		for range n {
			a.undoOne(random)
		}
	}
}

func fillCache(cache *Cache, n int) {
	for range n {
		if b, err := cache.TryGet(); err == nil {
			defer cache.Release(b)
		}
	}
}

func (a *audit) check() {
	l := a.budgets[0].ledger
	time.Sleep(time.Second)
	synctest.Wait()
	ended := a.ended.Load()

	l.mu.Lock()
	running, sums := l.nextRound != nil, stock{free: l.total}
	var faults []string
	before := l.describe()
	for p := range l.pools.all() {
		s := p.standing
		sums.free, sums.backed, sums.skipped = sums.free-s.owned, sums.backed+s.backed, sums.skipped+s.skipped
		idle := l.countIdle(p, Unlimited)
		leased := l.segments(p.leased())
		if s.owned != idle+leased+p.slots.countHeld() || s.backed < 0 || s.lack() < 0 ||
			s.lack() > 0 && l.stock.surplus() > 0 || p.owes() && idle > 0 {
			faults = append(faults, fmt.Sprintf("%+v with %d idle, %d leased and %d held; owes:%t swept:%t debtor:%t level:%d",
				s, idle, leased, p.slots.countHeld(), p.owes(), p.swept.Load(), p.inDebtors.pool != nil, l.level.Load()))
		}
		l.unsweep(p)
		l.line.touch(p)
		l.notifyLater(p)
	}
	books := stock{free: l.stock.free, backed: l.stock.backed, promised: l.stock.promised, skipped: l.stock.skipped}
	l.unlock()
	require.Empty(a.t, faults, before)
	require.Equal(a.t, sums, books)
	require.False(a.t, running, "the timer never stops")

	time.Sleep(time.Second)
	synctest.Wait()
	require.True(a.t, a.overdraft > 0 || ended == a.ended.Load(), "a wake-up was lost in\n%s", before)
}

func (l *ledger) describe() string {
	text := fmt.Sprintf("%+v\n", l.stock)
	for p := range l.pools.all() {
		text += fmt.Sprintf("%+v idle:%d", p.standing, l.countIdle(p, Unlimited))
		if p.isInLine() {
			text += fmt.Sprintf(" waits:%+v wanted:%d blocked:%t", p.ask, p.wanted, p.queued.Load())
		}
		text += "\n"
	}
	return text
}
