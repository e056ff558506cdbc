package config

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBothEditDistancesAgree(t *testing.T) {
	require.Equal(t, 3, distance("kitten", "sitting"))
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		letters := make([]byte, random.IntN(7))
		for i := range letters {
			letters[i] = "abc"[random.IntN(3)]
		}
		return string(letters)
	}
	for range 5000 {
		a, b, edits := word(), word(), random.IntN(4)
		require.Equal(t, distance(a, b) <= edits, isWithin(edits, a, b), "%q, %q, %d", a, b, edits)
	}
}
