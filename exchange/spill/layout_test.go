package spill

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLayoutKeepsBlocksApartWithASmallIndex(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 2))
		l := layout{leastRoom: 8 << 15, targets: make([]placed, 1+random.IntN(6))}
		var total int64
		for range 50_000 {
			target, size := random.IntN(len(l.targets)), headerSize+1+random.Int64N(1<<20)
			offset, begins := l.place(target, size, 0)
			last := l.targets[target].extents[len(l.targets[target].extents)-1]
			if offset+size != last.offset+last.size || (begins != nil) != (offset == last.offset) {
				t.Fatalf("seed %d: a block of %d at %d, in %+v", seed, size, offset, last)
			}
			total += size
		}
		x := l.index()
		for target := range l.targets {
			require.LessOrEqual(t, len(x.of(target)), 20)
		}
		slices.SortFunc(x.extents, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
		var end, sum int64
		for _, e := range x.extents {
			require.GreaterOrEqual(t, e.offset, end)
			end, sum = e.offset+e.size, sum+e.size
		}
		require.Equal(t, total, sum)
		require.Less(t, end, 2*total+int64(len(l.targets))<<25)
	}
}
