package watermark_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/watermark"
)

func TestLowestAgreesWithAPlainScan(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := 1 + random.IntN(5)
		lowest, want := watermark.New(n), int64(watermark.None)
		marks, status := slices.Repeat([]int64{watermark.None}, n), make([]byte, n)
		for step := range int64(60) {
			switch c, event := random.IntN(n), random.IntN(20); {
			case status[c] == 'f':
			case event == 0:
				status[c] = 'f'
				lowest.Finish(c)
			case event < 5:
				status[c] = 'i'
				lowest.Idle(c)
			case event == 5 && !slices.Contains(status, 'f'):
				saved := lowest.Save()
				lowest = watermark.New(n)
				require.True(t, lowest.Restore(saved))
			default:
				mark := step - random.Int64N(10)
				marks[c], status[c] = max(marks[c], mark), 0
				lowest.Advance(c, mark)
			}
			by := map[byte][]int64{}
			for c := range n {
				by[status[c]] = append(by[status[c]], marks[c])
			}
			switch {
			case by[0] != nil:
				want = max(want, slices.Min(by[0]))
			case by['i'] != nil:
				want = max(want, slices.Max(by['i']))
			default:
				want = watermark.End
			}
			mark, isIdle := lowest.Mark()
			require.Equal(t, want, mark, seed)
			require.Equal(t, by[0] == nil && by['i'] != nil, isIdle, seed)
		}
	}
}

func TestRestoreRefusesAnotherNumberOfChannels(t *testing.T) {
	two, three := watermark.New(2), watermark.New(3)
	two.Advance(0, 1)
	require.False(t, three.Restore(two.Save()))
}
