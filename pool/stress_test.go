package pool_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// A stress is a budget that tasks share. Its clock moves only when every
// goroutine waits, so a timeout of any kind means a lost wake-up.
type stress struct {
	t      *testing.T
	ctx    context.Context
	budget *pool.Global
	total  int
	inUse  atomic.Int32
	owners sync.Map // the first byte of each segment in use
	stamps atomic.Uint64
}

type stamped struct {
	buffer.Buffer
	stamp uint64
}

// get takes a buffer in one of the four ways.
func (s *stress) get(local *pool.Local, random *rand.Rand) (b buffer.Buffer, err error) {
	switch random.IntN(4) {
	case 0:
		return local.GetFor(s.ctx, random.IntN(2))
	case 1:
		for b, err = local.TryGet(); errors.Is(err, pool.ErrExhausted); b, err = local.TryGet() {
			select {
			case <-local.Available():
			case <-s.ctx.Done():
				return b, s.ctx.Err()
			}
		}
		return b, err
	case 2:
		ctx, cancel := context.WithCancel(s.ctx)
		go cancel()
		if b, err = local.Get(ctx); !errors.Is(err, context.Canceled) {
			return b, err
		}
	}
	return local.Get(s.ctx)
}

func (s *stress) own(b buffer.Buffer) stamped {
	if n := s.inUse.Add(1); int(n) > s.total {
		s.t.Errorf("%d buffers are in use, of %d", n, s.total)
	}
	if _, taken := s.owners.LoadOrStore(&b.Bytes()[:1][0], true); taken || b.Len() != 0 {
		s.t.Error("a segment has two owners")
	}
	stamp := s.stamps.Add(1)
	_, _ = b.Write(binary.LittleEndian.AppendUint64(nil, stamp))
	return stamped{b, stamp}
}

func (s *stress) disown(b stamped) {
	s.forget(b)
	b.Release()
}

func (s *stress) forget(b stamped) {
	if binary.LittleEndian.Uint64(b.Bytes()) != b.stamp {
		s.t.Error("a held buffer was overwritten")
	}
	s.owners.Delete(&b.Bytes()[0])
	s.inUse.Add(-1)
}

// task runs one pool: three producers take buffers, and a consumer releases them.
func (s *stress) task(random *rand.Rand) {
	randomShare := func() pool.Share {
		required := 1 + random.IntN(s.total/3)
		return share(required, required+random.IntN(s.total))
	}
	local, err := s.budget.NewLocal(pool.LocalConfig{
		Share: randomShare(), Overdraft: random.IntN(4), Subpartitions: 2, MaxPerSubpartition: 1 + random.IntN(s.total),
	})
	if !assert.NoError(s.t, err) {
		return
	}
	defer local.Close()

	sent := make(chan stamped, s.total)
	var producers sync.WaitGroup
	for range 3 {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		producers.Go(func() {
			for range 80 {
				b, err := s.get(local, random)
				if err != nil {
					assert.ErrorIs(s.t, err, pool.ErrClosed)
					return
				}
				sent <- s.own(b)
			}
		})
	}
	go func() { producers.Wait(); close(sent) }()

	for b := range sent {
		switch dice := random.IntN(400); {
		case dice < 1:
			local.Close()
		case dice < 10:
			s.budget.ReleaseIdle()
		case dice < 30:
			_ = local.Resize(randomShare())
		case dice < 40:
			stats := s.budget.Stats()
			assert.True(s.t, stats.InUse <= stats.Held && stats.Held <= stats.Allocated && stats.Allocated <= s.total, "%+v", stats)
		case dice < 100:
			runtime.Gosched()
		}
		s.disown(b)
	}
}

func TestStress(t *testing.T) {
	for seed, total := range []int{3, 6, 12, 60, 240} {
		t.Run(fmt.Sprint("segments=", total), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				s := &stress{t: t, ctx: ctx, budget: newBudget(t, total), total: total}
				var tasks sync.WaitGroup
				for i := range 3 {
					random := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
					tasks.Go(func() {
						for range 12 {
							s.task(random)
						}
					})
				}
				tasks.Wait()

				stats := s.budget.Stats()
				assert.LessOrEqual(t, stats.PeakHeld, total)
				assert.Zero(t, stats.Held+stats.Required+stats.Pools, "%+v", stats)
				whole := drain(t, open(t, s.budget, borrowing(1, pool.Unlimited)))
				assert.Len(t, whole, total)
				release(whole...)
				assert.NoError(t, s.budget.Close())
				assert.Zero(t, s.budget.Stats().Allocated)
			})
		})
	}
}
