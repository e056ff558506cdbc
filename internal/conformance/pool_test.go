package conformance

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

const (
	poolGuaranteeRule = "differs: no pool takes what another requires"
	poolPrefetchRule  = "differs: no segment is prefetched"
)

type poolVector struct {
	Kind string

	Channels, Subpartitions, PerChannel, Floating int
	RequiredMax                                   *int
	Blocking, Bounded                             bool
	Want                                          struct {
		Error                                                string
		ExclusivePerChannel, RequiredFloating, TotalFloating int
		Required, Total, Max                                 int
	}

	Total, Required, Max, MaxPerChannel, Overdraft int
	Contended                                      bool
	Steps                                          json.RawMessage
}

func TestPool(t *testing.T) {
	checks := map[string]func(*testing.T, poolVector) string{
		"gate": checkGate, "output": checkOutput, "redistribute": checkRedistribution, "sequence": checkPoolSequence,
	}
	counts := newTally(t)
	for i, vector := range readVectors[poolVector](t, "pool.jsonl") {
		t.Run(fmt.Sprint(vector.Kind, "/", i+1), func(t *testing.T) {
			require.Contains(t, checks, vector.Kind)
			counts[checks[vector.Kind](t, vector)]++
		})
	}
}

func (v poolVector) sizing() pool.Sizing {
	sizing := pool.DefaultSizing()
	if v.Blocking {
		sizing = pool.BatchSizing()
	}
	if v.RequiredMax != nil {
		sizing.RequiredMax = *v.RequiredMax
	}
	sizing.PerChannel, sizing.Floating = v.PerChannel, v.Floating
	return sizing
}

func (v poolVector) budget(t *testing.T) *pool.Global {
	config := pool.DefaultConfig()
	config.Memory, config.SegmentSize, config.Headroom = int64(v.Total)*64, 64, 0
	budget, err := pool.NewGlobal(config)
	require.NoError(t, err)
	return budget
}

func checkGate(t *testing.T, v poolVector) string {
	got, err := v.sizing().Gate(v.Channels)
	require.Equal(t, v.Want.Error != "", err != nil, "error: %v", err)
	require.Equal(t, pool.GateShare{
		Required: v.Want.Required, Max: v.Want.Total,
		Exclusive: v.Want.ExclusivePerChannel,
		Floating:  pool.Share{Required: v.Want.RequiredFloating, Max: v.Want.TotalFloating},
	}, got)
	return matched
}

func checkOutput(t *testing.T, v poolVector) string {
	sizing := v.sizing()
	if !v.Bounded {
		sizing.Floating = pool.Unlimited
	}
	got, err := sizing.Output(v.Subpartitions)
	require.NoError(t, err)
	require.Equal(t, pool.Share{Required: v.Want.Required, Max: v.Want.Max}, got)
	return matched
}

// checkRedistribution wants Flink's answer for creation order, which is ours.
// Exclusive buffers are a pool of a fixed size.
func checkRedistribution(t *testing.T, v poolVector) string {
	var steps []struct {
		Op, Error                         string
		Required, Max, Index, Count, Left int
		Sizes                             []int
	}
	require.NoError(t, json.Unmarshal(v.Steps, &steps))
	budget := v.budget(t)
	var pools, reserved []*pool.Local
	for i, step := range steps {
		create := func(list *[]*pool.Local, required, most int) {
			local, err := budget.NewLocal(pool.LocalConfig{Required: required, Max: most})
			if step.Error != "" {
				require.Equal(t, &pool.ShortageError{Needed: required, Free: step.Left, Total: v.Total, SegmentSize: 64}, err, "step %d", i)
				return
			}
			require.NoError(t, err, "step %d", i)
			*list = append(*list, local)
		}
		switch step.Op {
		case "create":
			create(&pools, step.Required, step.Max)
		case "reserve":
			create(&reserved, step.Count, step.Count)
		case "destroy":
			pools[step.Index].Close()
			pools = slices.Delete(pools, step.Index, step.Index+1)
		case "release":
			reserved[0].Close()
			reserved = reserved[1:]
		default:
			t.Fatalf("unknown op %q", step.Op)
		}
		sizes := []int{}
		for _, local := range pools {
			sizes = append(sizes, local.Size())
		}
		require.Equal(t, step.Sizes, sizes, "step %d", i)
	}
	return matched
}

type poolStep struct {
	op                                        string
	arg, granted, available, size, globalFree int
}

func (s *poolStep) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&s.op, &s.arg, &s.granted, &s.available, &s.size, &s.globalFree})
}

// A replayedPool is a pool with the buffers taken from it.
type replayedPool struct {
	*pool.Local
	config pool.LocalConfig
	inUse  [][]buffer.Buffer // by subpartition
}

// A poolReplay plays a sequence, and holds each answer to Headrace's own rules.
type poolReplay struct {
	t           *testing.T
	budget      *pool.Global
	main, rival *replayedPool
	guarded     bool // in this step, a free segment was kept for the pool that requires it
}

func (r *poolReplay) open(config pool.LocalConfig) *replayedPool {
	local, err := r.budget.NewLocal(config)
	require.NoError(r.t, err)
	return &replayedPool{local, config, make([][]buffer.Buffer, config.Subpartitions)}
}

func (r *poolReplay) free() int {
	stats := r.budget.Stats()
	return stats.Total - stats.Held
}

// hasBuffer is the rule by which p gets a buffer, with up to overdraft past its size.
func (r *poolReplay) hasBuffer(p *replayedPool, overdraft int) bool {
	if len(slices.Concat(p.inUse...)) < p.Held() {
		return true
	}
	if p.Held() >= p.Size()+overdraft || r.free() == 0 {
		return false
	}
	promised := 0
	for _, other := range []*replayedPool{r.main, r.rival} {
		if other != nil && p.Held() >= p.config.Required {
			promised += max(0, other.config.Required-other.Held())
		}
	}
	r.guarded = r.guarded || r.free() <= promised
	return r.free() > promised
}

func (r *poolReplay) request(p *replayedPool, subpartition, times int) (granted int) {
	for ; granted < times; granted++ {
		want := r.hasBuffer(p, p.config.Overdraft)
		b, err := p.TryGetFor(subpartition)
		if !want {
			require.ErrorIs(r.t, err, pool.ErrExhausted)
			break
		}
		require.NoError(r.t, err)
		p.inUse[subpartition] = append(p.inUse[subpartition], b)
	}
	return granted
}

// recycle releases up to n buffers: after a difference, Flink may hold more than we do.
func (p *replayedPool) recycle(subpartition, n int) {
	for range min(n, len(p.inUse[subpartition])) {
		p.inUse[subpartition][0].Release()
		p.inUse[subpartition] = p.inUse[subpartition][1:]
	}
}

func (r *poolReplay) play(op string, arg int) poolStep {
	got := poolStep{op: op, arg: arg}
	r.guarded = false
	switch op {
	case "request":
		got.granted = r.request(r.main, arg, 1)
	case "recycle":
		r.main.recycle(arg, 1)
	case "open":
		r.rival = r.open(pool.LocalConfig{
			Required: arg, Max: arg, Overdraft: 2, Subpartitions: 1, MaxPerSubpartition: pool.Unlimited,
		})
	case "take":
		got.granted = r.request(r.rival, 0, arg)
	case "give":
		r.rival.recycle(0, 1)
	case "close":
		r.rival.recycle(0, pool.Unlimited)
		r.rival.Close()
		r.rival = nil
	default:
		r.t.Fatalf("unknown op %q", op)
	}

	capped := slices.ContainsFunc(r.main.inUse, func(held []buffer.Buffer) bool { return len(held) >= r.main.config.MaxPerSubpartition })
	available := !capped && r.hasBuffer(r.main, 0)
	require.Equal(r.t, available, r.main.IsAvailable())
	if available {
		got.available = 1
	}
	got.size, got.globalFree = r.main.Size(), r.free()
	return got
}

func checkPoolSequence(t *testing.T, v poolVector) string {
	var steps []poolStep
	require.NoError(t, json.Unmarshal(v.Steps, &steps))
	r := &poolReplay{t: t, budget: v.budget(t)}
	r.main = r.open(pool.LocalConfig{
		Required: v.Required, Max: v.Max, Overdraft: v.Overdraft,
		Subpartitions: v.Subpartitions, MaxPerSubpartition: v.MaxPerChannel,
	})

	outcome, prefetched := matched, true
	for i, want := range steps {
		got := r.play(want.op, want.arg)
		require.Equal(t, want.size, got.size, "step %d", i)
		switch {
		case !v.Contended:
			if r.main.Held() < got.size {
				got.globalFree-- // the one that Flink prefetches
			}
			require.Equal(t, want, got, "step %d", i)
		case outcome != matched || got.granted == want.granted && got.available == want.available:
		case r.guarded:
			outcome = poolGuaranteeRule
		default:
			require.True(t, prefetched, "step %d: got %+v, want %+v", i, got, want)
			outcome = poolPrefetchRule
		}
		prefetched = want.globalFree < got.globalFree
	}
	return outcome
}
