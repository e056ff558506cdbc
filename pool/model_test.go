package pool_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// A model is a budget done the slow and obvious way, beside the real one.
type model struct {
	t                      *testing.T
	random                 *rand.Rand
	budget                 *pool.Global
	total, allocated, peak int
	pools, short           []*modelPool
}

type modelPool struct {
	local            *pool.Local
	config           pool.LocalConfig // with a zero Share once closed
	size, held, peak int
	secured          int // required segments that it holds, or that are set aside for it
	inUse            []modelBuffer
	awaited          <-chan struct{}
}

type modelBuffer struct {
	buffer.Buffer
	subpartition int // -1 for none
	text         string
}

func (p *modelPool) closed() bool { return p.config.Required == 0 }

func (m *model) sum(of func(*modelPool) int) (sum int) {
	for _, p := range m.pools {
		sum += of(p)
	}
	return sum
}

func (m *model) required() int { return m.sum(func(p *modelPool) int { return p.config.Required }) }
func (m *model) held() int     { return m.sum(func(p *modelPool) int { return p.held }) }

func (p *modelPool) lack() int { return p.config.Required - p.secured }

func (m *model) surplus() int {
	return m.total - m.sum(func(p *modelPool) int { return max(p.held, p.secured) })
}

// secure sets the surplus aside for pools in the order in which they fell short.
func (m *model) secure() {
	for _, p := range m.pools {
		if p.secured = min(max(p.secured, p.held), p.config.Required); p.lack() > 0 && !slices.Contains(m.short, p) {
			m.short = append(m.short, p)
		}
	}
	for _, p := range m.short {
		p.secured += min(p.lack(), m.surplus())
	}
	m.short = slices.DeleteFunc(m.short, func(p *modelPool) bool { return p.lack() == 0 })
}

// hasSegmentFor counts, for a required segment, on what other pools leave idle.
func (m *model) hasSegmentFor(p *modelPool) bool {
	if p.held < p.secured || p.lack() == 0 {
		return p.held < p.secured || m.surplus() > 0
	}
	idle := m.sum(func(p *modelPool) int { return p.held - p.leastHeld() })
	for _, earlier := range m.short[:slices.Index(m.short, p)] {
		idle -= earlier.lack()
	}
	return idle > 0
}

func (p *modelPool) leastHeld() int { return max(len(p.inUse), min(p.held, p.config.Required)) }

// followSweeps accepts the loss of idle optional segments while some pool lacks required ones.
func (m *model) followSweeps(wasShort bool) {
	for _, p := range m.pools {
		if held := p.local.Held(); wasShort && held < p.held && held >= p.leastHeld() {
			p.held = held
		}
	}
	m.secure()
}

func (m *model) isShort() bool { return len(m.short) > 0 }

func (m *model) isAvailable(p *modelPool) bool {
	charged := map[int]int{}
	for _, b := range p.inUse {
		if charged[b.subpartition]++; b.subpartition >= 0 && charged[b.subpartition] >= p.config.MaxPerSubpartition {
			return p.closed()
		}
	}
	return p.closed() || len(p.inUse) < p.held || p.held < p.size && m.hasSegmentFor(p)
}

// rebalance works out all sizes afresh, and takes idle segments from pools past theirs.
func (m *model) rebalance() {
	spare := m.total - m.required()
	weight := func(p *modelPool) int { return min(spare, p.config.Max-p.config.Required) }
	weights, before := max(1, m.sum(weight)), 0
	deal := min(spare, weights)
	for _, p := range m.pools {
		after := before + weight(p)
		p.size = p.config.Required + deal*after/weights - deal*before/weights
		p.held = max(len(p.inUse), min(p.held, p.size))
		before = after
	}
	m.secure()
}

func (m *model) randomShare() pool.Share {
	required := 1 + m.random.IntN(m.total/3+1)
	return share(required, []int{required, required + m.random.IntN(m.total), pool.Unlimited}[m.random.IntN(3)])
}

func (m *model) admits(err error, needed, free int) bool {
	if needed > free {
		require.Equal(m.t, &pool.ShortageError{Needed: needed, Free: free, Total: m.total, SegmentSize: segmentSize}, err)
		return false
	}
	require.NoError(m.t, err)
	return true
}

func (m *model) create() {
	config := pool.LocalConfig{
		Share: m.randomShare(), Overdraft: m.random.IntN(6), Subpartitions: 3, MaxPerSubpartition: 1 + m.random.IntN(m.total),
	}
	if local, err := m.budget.NewLocal(config); m.admits(err, config.Required, m.total-m.required()) {
		m.pools = append(m.pools, &modelPool{local: local, config: config})
	}
}

func (m *model) get(p *modelPool) {
	var want error
	short, grows := m.isShort(), false
	switch {
	case p.closed():
		want = pool.ErrClosed
	case len(p.inUse) < p.held:
	case p.held < p.size+p.config.Overdraft && m.hasSegmentFor(p):
		grows = true
	default:
		want = pool.ErrExhausted
	}

	b := modelBuffer{subpartition: max(-1, m.random.IntN(8)-5), text: fmt.Sprint(m.random.Uint64())}
	var err error
	if b.subpartition < 0 {
		b.Buffer, err = p.local.TryGet()
	} else {
		b.Buffer, err = p.local.TryGetFor(b.subpartition)
	}
	if err != want { //nolint:errorlint // never wrapped
		m.t.Fatalf("got %v, want %v", err, want)
	}
	if m.followSweeps(short); grows {
		p.held++
		p.peak = max(p.peak, p.held-p.size)
		m.allocated, m.peak = max(m.allocated, m.held()), max(m.peak, m.held())
	}
	if err == nil {
		_, _ = b.WriteString(b.text)
		p.inUse = append(p.inUse, b)
	}
}

func (m *model) release(p *modelPool) {
	i := m.random.IntN(len(p.inUse))
	if b := p.inUse[i]; string(b.Bytes()) != b.text {
		m.t.Fatalf("a buffer holds %q, want %q", b.Bytes(), b.text)
	}
	p.inUse[i].Release()
	p.inUse = slices.Delete(p.inUse, i, i+1)
}

func (m *model) step() {
	m.pools = slices.DeleteFunc(m.pools, func(p *modelPool) bool { return p.closed() && p.held == 0 })
	dice := m.random.IntN(20)
	if dice < 2 || len(m.pools) == 0 {
		m.create()
		return
	}
	switch p := m.pools[m.random.IntN(len(m.pools))]; {
	case dice < 3:
		p.local.Close()
		p.config.Share = pool.Share{}
	case dice < 5 && !p.closed():
		if next := m.randomShare(); m.admits(p.local.Resize(next), next.Required, m.total-m.required()+p.config.Required) {
			p.config.Share = next
		}
	case dice < 6:
		for _, p := range m.pools {
			p.held = len(p.inUse)
		}
		m.secure()
		require.EqualValues(m.t, (m.allocated-m.held())*segmentSize, m.budget.ReleaseIdle())
		m.allocated = m.held()
	case dice < 13:
		for range 1 + m.random.IntN(p.size+3) {
			m.get(p)
		}
	default:
		for range m.random.IntN(len(p.inUse) + 1) {
			m.release(p)
		}
	}
}

func (m *model) check() {
	want := pool.GlobalStats{SegmentSize: segmentSize, Total: m.total, Required: m.required(), Allocated: m.allocated, PeakHeld: m.peak}
	short := m.isShort()
	for i, p := range m.pools {
		m.followSweeps(short)
		stats := pool.LocalStats{Size: p.size, Held: p.held, InUse: len(p.inUse), Overdraft: max(0, p.held-p.size), PeakOverdraft: p.peak}
		got := p.local.Stats()
		if stats.Withheld = got.Withheld; got != stats {
			m.t.Fatalf("pool %d has %+v, want %+v", i, got, stats)
		}
		if want.InUse += len(p.inUse); !p.closed() {
			want.Pools++
		}

		// Asking leaves watches behind that could hide a fault, so it is done rarely.
		available := m.isAvailable(p)
		if p.awaited == nil && m.random.IntN(4) == 0 {
			require.Equal(m.t, available, p.local.IsAvailable(), "pool %d", i)
			p.awaited = p.local.Available()
			require.Equal(m.t, available, isReady(p.awaited), "pool %d", i)
		}
		if p.awaited != nil && available && short {
			time.Sleep(10 * time.Millisecond) // idle segments are called in by a timer
			synctest.Wait()
		}
		if p.awaited != nil && isReady(p.awaited) {
			p.awaited = nil
		} else if p.awaited != nil && available {
			m.t.Fatalf("pool %d is available, and its waiter was not woken", i)
		}
	}
	m.followSweeps(short)
	got := m.budget.Stats()
	if want.Held, want.Withheld = m.held(), got.Withheld; short {
		want.Starved = got.Starved
	}
	if got != want {
		m.t.Fatalf("the budget has %+v, want %+v", got, want)
	}
}

func TestAgainstModel(t *testing.T) {
	for seed := range 60 {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				total := []int{1, 4, 9, 16, 40, 150}[seed%6]
				m := &model{t: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), budget: newBudget(t, total), total: total}
				for range 300 {
					m.step()
					m.rebalance()
					m.check()
				}
				for _, p := range m.pools {
					for len(p.inUse) > 0 {
						m.release(p)
					}
				}
				assert.NoError(t, m.budget.Close())
				assert.Zero(t, m.budget.Stats().Allocated)
			})
		})
	}
}
