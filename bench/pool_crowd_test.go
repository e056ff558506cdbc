package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// Many pools are refused a buffer, and get it when the pool that has them all
// releases. One op is one pool's wait, and should not grow with their number.
func BenchmarkPoolLine(b *testing.B) {
	for _, kind := range []string{"required", "optional"} {
		for _, n := range []int{10, 100, 1000} {
			b.Run(fmt.Sprintf("%s/pools=%d/impl=headrace", kind, n), func(b *testing.B) {
				for done := 0; done < b.N; done += n {
					b.StopTimer()
					pools, hoard := newLine(b, n, kind == "required")
					b.StartTimer()
					for _, local := range slices.Backward(pools) {
						local.Available()
					}
					for _, buf := range hoard {
						buf.Release()
					}
				}
			})
		}
	}
}

func newLine(b *testing.B, n int, required bool) (pools []*pool.Local, hoard []buffer.Buffer) {
	config := pool.Config{Memory: int64(2*n+1) * formsSegment, SegmentSize: formsSegment, RequestTimeout: pool.NoTimeout}
	budget, err := pool.NewGlobal(config)
	require.NoError(b, err)
	hoarder, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: 1, Ceiling: pool.Unlimited})
	require.NoError(b, err)
	hoard = formsTake(b, hoarder, n+1)
	for range n {
		local, err := budget.NewLocal(pool.LocalConfig{Required: 1, Max: 2})
		require.NoError(b, err)
		formsTake(b, local, 1)
		pools = append(pools, local)
	}
	for _, local := range pools {
		if required {
			require.NoError(b, local.Resize(pool.Share{Required: 2, Max: 2}))
		}
	}
	return pools, hoard
}
