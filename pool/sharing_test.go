package pool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// Plain pools, borrowers and restarting regions take buffers and leases in every
// way, and pause while they hold them. The bound holds, a guarantee is never kept
// waiting, and every wait ends.
func TestSharingUnderRandomUse(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { share := sharing{t: t}; share.run(rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

type sharing struct {
	t      *testing.T
	budget *pool.Global
	total  int64

	mu    sync.Mutex
	inUse int64 // bytes
}

func (s *sharing) run(random *rand.Rand) {
	s.total = []int64{20, 40, 200}[random.IntN(3)]
	s.budget = defaultBudget(s.t, s.total)
	region, err := s.budget.Guarantee(3)
	require.NoError(s.t, err)
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

	var group sync.WaitGroup
	restarts := fork()
	group.Go(func() {
		for range 20 {
			local := open(s.t, region, sized(3, 3))
			held := take(s.t, local, 3)
			s.hold(restarts, 3*segmentSize)
			release(held...)
			local.Close()
			time.Sleep(time.Duration(restarts.IntN(5)) * time.Millisecond)
		}
	})
	for range 4 {
		random := fork()
		group.Go(func() {
			for range 3 {
				s.live(random)
			}
		})
	}
	group.Wait()
	stats := s.budget.Stats()
	assert.Equal(s.t, []int{0, 0, 3}, []int{stats.Held, stats.Starved, stats.Required})
	assert.NoError(s.t, s.budget.Close())
}

// live is the life of one pool, with three goroutines.
func (s *sharing) live(random *rand.Rand) {
	config := pool.LocalConfig{Share: share(1+random.IntN(2), 2+random.IntN(int(s.total))), Overdraft: random.IntN(3)}
	config.Ceiling = []int{0, 8, pool.Unlimited}[random.IntN(3)]
	local := open(s.t, s.budget, config)
	defer local.Close()
	var group sync.WaitGroup
	for range 3 {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		group.Go(func() {
			for range 20 {
				s.request(random, local, 1+random.IntN(min(max(config.Max, config.Ceiling), int(s.total)-9)))
			}
		})
	}
	group.Wait()
}

var errBrief = errors.New("a brief context ended")

func (s *sharing) request(random *rand.Rand, local *pool.Local, n int) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Hour)
	defer cancel()
	if random.IntN(8) == 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, time.Millisecond, errBrief)
		defer cancel()
	}
	var err error
	var lease pool.Lease
	buffers := make([]buffer.Buffer, n)
	switch random.IntN(5) {
	case 0:
		buffers = buffers[:1]
		buffers[0], err = local.Get(ctx)
	case 1:
		err = local.GetN(ctx, buffers)
	case 2:
		for err = local.TryGetN(buffers); errors.Is(err, pool.ErrExhausted); {
			select {
			case <-local.AvailableN(n):
				err = local.TryGetN(buffers)
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
	case 3:
		buffers = nil
		lease, err = local.Lease(ctx, int64(random.IntN(n*segmentSize)))
	case 4:
		charge := s.budget.Charge(int64(n * segmentSize))
		time.Sleep(time.Millisecond)
		charge.Release()
		s.budget.ReleaseIdle()
		return
	}
	if !errors.Is(err, errBrief) && assert.NoError(s.t, err, "%d of %+v in %+v", n, local.Stats(), s.budget.Stats()) {
		s.hold(random, int64(len(buffers))*segmentSize+lease.Size())
		release(buffers...)
		lease.Release()
	}
}

func (s *sharing) hold(random *rand.Rand, bytes int64) {
	count := func(delta int64) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inUse += delta
		assert.LessOrEqual(s.t, s.inUse, s.total*segmentSize)
	}
	count(bytes)
	stats := s.budget.Stats()
	assert.LessOrEqual(s.t, int64(stats.Allocated)*segmentSize+stats.Leased, s.total*segmentSize)
	time.Sleep([]time.Duration{0, 0, time.Millisecond, time.Minute / 10}[random.IntN(4)])
	count(-bytes)
}
